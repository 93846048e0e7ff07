// Turns a server's command into one script that installs it, and one that starts it offline.

#include <array>
#include <set>
#include <span>

#include "agent/hosting/spec.h"
#include "agent/sandbox/fields.h"
#include "base/error.h"

namespace mayfly::agent::hosting {
namespace {

using Words = std::vector<std::string>;

/// npx finds the package's program itself, and has its script shell run that. Ours writes it down.
/// It also gives the package one path for all versions, since servers keep data beside their code.
constexpr std::string_view kNpxSetup = R"sh(mkdir -p /opt/mcp
cat >/opt/mcp/record <<'END'
#!/bin/bash
[ "$npm_lifecycle_event" = npx ] || exec sh "$@"
if [[ $PATH =~ /opt/mcp/npm/_npx/[0-9a-f]+ ]]; then
  mv "$BASH_REMATCH" /opt/mcp/npm/_npx/package && ln -s package "$BASH_REMATCH" || exit
fi
printf 'export PATH=%q\nexec %s "$@"\n' "$PATH" "${@: -1}" >/opt/mcp/start
END
chmod +x /opt/mcp/record
npx --yes --cache=/opt/mcp/npm --script-shell=/opt/mcp/record )sh";

constexpr std::string_view kUvxSetup =
    "UV_TOOL_DIR=/opt/mcp/tools UV_TOOL_BIN_DIR=/opt/mcp/bin UV_PYTHON_INSTALL_DIR=/opt/mcp/python "
    "uv tool install --no-cache ";

// clang-format off
constexpr std::array kUvxFlagsWithValue = {
    "--from", "-w", "--with", "--with-requirements", "-p", "--python", "-i", "--index",
    "--index-url", "--default-index", "--extra-index-url", "-f", "--find-links", "-c",
    "--constraints", "--overrides", "--prerelease", "--resolution", "--exclude-newer",
    "--index-strategy", "--refresh-package", "--allow-insecure-host"};
// clang-format on

struct RunnerCommand {
  Words flags;
  std::string program;
  Words arguments;
};

RunnerCommand split_at_program(std::span<const std::string> words,
                               const std::set<std::string_view>& with_value) {
  RunnerCommand split;
  auto word = words.begin();
  for (; word != words.end() && word->starts_with('-'); ++word) {
    if (*word != "--") {
      split.flags.push_back(*word);
    }
    if (with_value.contains(*word) && word + 1 != words.end()) {
      split.flags.push_back(*++word);
    }
  }
  if (word == words.end()) {
    base::fail(base::ErrorKind::kInvalid, "the command names no package to run");
  }
  split.program = *word;
  split.arguments.assign(word + 1, words.end());
  return split;
}

/// A package may be given as a URL, with a token before its host or in its query.
std::string without_credentials(const std::string& package) {
  const std::size_t scheme_end = package.find("://");
  if (scheme_end == std::string::npos) {
    return package;
  }
  const std::string rest = package.substr(scheme_end + 3);
  const std::size_t host = rest.substr(0, rest.find('/')).rfind('@') + 1;
  return rest.substr(host, rest.find('?', host) - host);
}

Launch plan_npx(std::span<const std::string> words) {
  RunnerCommand npx = split_at_program(
      words, {"-p", "--package", "--registry", "--loglevel", "--userconfig", "--cafile"});
  npx.flags.push_back(npx.program);
  return {without_credentials(npx.program), std::string(kNpxSetup) + shell_line(npx.flags),
          "exec sh /opt/mcp/start " + shell_line(npx.arguments)};
}

Launch plan_uvx(std::span<const std::string> words) {
  const RunnerCommand uvx =
      split_at_program(words, {kUvxFlagsWithValue.begin(), kUvxFlagsWithValue.end()});
  constexpr std::string_view kFrom = "--from=";
  std::string package = uvx.program;
  Words install;
  for (auto flag = uvx.flags.begin(); flag != uvx.flags.end(); ++flag) {
    if (*flag == "--from" && flag + 1 != uvx.flags.end()) {
      package = *++flag;
    } else if (flag->starts_with(kFrom)) {
      package = flag->substr(kFrom.size());
    } else if (*flag != "--isolated" && *flag != "--no-cache" && *flag != "-n") {
      install.push_back(*flag);
    }
  }
  install.push_back(package);
  Words start = uvx.arguments;
  start.insert(start.begin(), uvx.program.substr(0, uvx.program.find_first_of("@[=<>~!")));
  return {uvx.program.contains("://") ? without_credentials(uvx.program) : start.front(),
          std::string(kUvxSetup) + shell_line(install),
          "PATH=$(echo /opt/mcp/tools/*/bin):$PATH; exec " + shell_line(start)};
}

std::string last_part(const std::string& path) { return path.substr(path.rfind('/') + 1); }

/// An interpreter's name alone would not tell one server from another.
Launch plan_program(const Words& command) {
  const std::set<std::string_view> interpreters = {"bash", "bun",    "node", "perl",
                                                   "php",  "python", "ruby", "sh"};
  Launch launch{.label = last_part(command.front()),
                .start = "exec " + shell_line(command),
                .file = command.front()};
  if (!interpreters.contains(launch.label.substr(0, launch.label.find_first_of("0123456789")))) {
    return launch;
  }
  if (command.size() > 2 && command[1] == "-m") {
    launch.label += " -m " + command[2];
  } else if (command.size() > 1 && !command[1].starts_with('-')) {
    launch.label += " " + command[1];
    launch.file = command[1];
  }
  return launch;
}

}  // namespace

Launch plan_launch(const Words& command) {
  // Desktop clients have a short PATH, so people write out where the runner is on their machine.
  const std::string program = last_part(command.front());
  const std::span words(command);
  if (program == "npx") {
    return plan_npx(words.subspan(1));
  }
  if (program == "uvx") {
    return plan_uvx(words.subspan(1));
  }
  if (program == "uv" && words.size() > 2 && words[1] == "tool" && words[2] == "run") {
    return plan_uvx(words.subspan(3));
  }
  return plan_program(command);
}

}  // namespace mayfly::agent::hosting
