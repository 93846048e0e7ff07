// The `mayfly` command's flags.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include <CLI/CLI.hpp>

#include "agent/emulated/machine.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/status_line.h"
#include "base/version.h"

namespace mayfly::api::cli {
namespace {

/// Unlike CLI11's own binding to an optional, this keeps an empty value.
CLI::Option* add_text(CLI::App& command, const std::string& name,
                      std::optional<std::string>& target, const std::string& help) {
  return command.add_option_function<std::string>(
      name, [&target](const std::string& value) { target = value; }, help);
}

/// One value for each use of the flag, taken as it is: CLI11 would split "[a,b]" into two.
CLI::Option* add_repeated(CLI::App& command, const std::string& name,
                          std::vector<std::string>& target, const std::string& help) {
  return command.add_option(name, help)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&target](const std::string& value) { target.push_back(value); });
}

CLI::App* add_run(CLI::App& app, RunOptions& options) {
  CLI::App& run = *app.add_subcommand("run", "Run code in a VM of its own");
  add_text(run, "file", options.file, "The script, or - to read it from stdin")->type_name("FILE");
  add_text(run, "-c", options.code, "The code itself")->type_name("CODE");
  add_text(run, "--lang", options.language, "python, shell or node (by the file's ending)")
      ->type_name("NAME");
  add_text(run, "--template", options.template_name, "code-interpreter (the default) or base")
      ->type_name("NAME");
  run.add_option("--timeout", options.timeout_seconds, "Time limit (25)")->type_name("SECONDS");
  add_repeated(run, "--env", options.env, "Set a variable")->type_name("NAME=VALUE");
  add_repeated(run, "--put", options.put, "Copy a file or folder in, by default to /workspace")
      ->type_name("LOCAL[:GUEST]");
  add_text(run, "--out", options.out, "Save plots, and the files left in /workspace")
      ->type_name("DIR");
  run.add_flag("--json", options.json, "Print the reply of POST /v1/run");
  run.footer(R"(Exits with the code's status, 124 on timeout, or 125 if mayfly itself failed.

Examples:
  mayfly run -c 'print(6 * 7)'
  mayfly run report.py --put sales.csv --out results -- --year 2026
  echo hello | mayfly run --lang shell -c 'tr a-z A-Z')");
  return &run;
}

CLI::App* add_serve(CLI::App& app, ServeOptions& options) {
  CLI::App& serve = *app.add_subcommand("serve", "Run the agent in the foreground");
  add_text(serve, "--config", options.config_file,
           "TOML file with the flags below as keys (~/.config/mayfly/config.toml)")
      ->type_name("FILE");
  for (const auto& [key, help] : agent::all_settings()) {
    const auto set = [&options, name = key](const std::string& text) {
      options.flags[name] = text;
    };
    serve.add_option_function<std::string>(std::string("--") + key, set, help)->type_name("VALUE");
  }
  serve.add_flag(kBackgroundFlag, options.background)->group("");
  serve.footer("The key is MAYFLY_API_KEY, or else admin.key in the state folder.");
  return &serve;
}

int stop(const std::optional<std::string>& state_dir) {
  const agent::Settings settings =
      state_dir ? agent::Settings{{"state-dir", *state_dir}} : local_settings();
  if (!stop_local_agent(agent::make_config(settings).state_dir)) {
    show_message("no agent is running");
  }
  return 0;
}

int dispatch(std::span<char*> argv) {
  CLI::App app("One throwaway microVM for every tool call", "mayfly");
  app.set_version_flag("--version", "mayfly " + std::string(base::version()));
  app.require_subcommand(0, 1);

  RunOptions run_options;
  const CLI::App* run_command = add_run(app, run_options);
  ServeOptions serve_options;
  const CLI::App* serve_command = add_serve(app, serve_options);
  std::optional<std::string> state_dir;
  CLI::App* stop_command = app.add_subcommand("stop", "Stop the agent on this machine");
  add_text(*stop_command, "--state-dir", state_dir, "The agent's state folder")->type_name("DIR");
  bool doctor_json = false;
  CLI::App* doctor_command = app.add_subcommand("doctor", "Check this machine");
  doctor_command->add_flag("--json", doctor_json, "Print JSON");
  BenchOptions bench_options;
  CLI::App* bench_command = app.add_subcommand("bench", "Time restores and calls");
  bench_command->add_option("--runs", bench_options.runs, "Rounds (30)")
      ->check(CLI::Range(1, 10000));
  bench_command->add_flag("--json", bench_options.json, "Print JSON");
  const CLI::App* inside_command = app.add_subcommand(agent::emulated::kInsideCommand)->group("");

  const auto dashes = std::ranges::find(argv, std::string_view("--"));
  run_options.args.assign(dashes == argv.end() ? dashes : dashes + 1, argv.end());
  try {
    app.parse(static_cast<int>(dashes - argv.begin()), argv.data());
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kOwnFailure;
  }

  if (*run_command) {
    return run(run_options);
  }
  if (*serve_command) {
    return serve(serve_options);
  }
  if (*stop_command) {
    return stop(state_dir);
  }
  if (*doctor_command) {
    return doctor(doctor_json);
  }
  if (*bench_command) {
    return bench(bench_options);
  }
  if (*inside_command) {
    serve_in_emulated_host();
  }
  std::fputs(app.help().c_str(), stderr);
  return kOwnFailure;
}

/// If one of them is closed, the first file that we open would be taken for it.
void fill_standard_descriptors() {
  int fd = 0;
  while ((fd = ::open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO) {
  }
  ::close(fd);
}

}  // namespace
}  // namespace mayfly::api::cli

int main(int argc, char** argv) {
  namespace cli = mayfly::api::cli;
  cli::fill_standard_descriptors();
  try {
    return cli::dispatch(std::span(argv, argc));
  } catch (const std::exception& error) {
    cli::show_message(error.what());
    return cli::kOwnFailure;
  }
}
