#include "api/mcp/launch.h"

#include <set>
#include <span>

#include "api/cli/arguments.h"
#include "base/error.h"

namespace mayfly::api::mcp {
namespace {

using cli::shell_line;
using Words = std::vector<std::string>;

/// npx finds the package's program itself, and has its script shell run that. Ours writes it down.
constexpr std::string_view kNpxSetup = R"sh(mkdir -p /opt/mcp
cat >/opt/mcp/record <<'END'
#!/bin/bash
[ "$npm_lifecycle_event" = npx ] || exec sh "$@"
printf 'export PATH=%q\nexec %s "$@"\n' "$PATH" "${@: -1}" >/opt/mcp/start
END
chmod +x /opt/mcp/record
npx --yes --cache=/opt/mcp/npm --script-shell=/opt/mcp/record )sh";

constexpr std::string_view kUvxSetup =
    "UV_TOOL_DIR=/opt/mcp/tools UV_TOOL_BIN_DIR=/opt/mcp/bin UV_PYTHON_INSTALL_DIR=/opt/mcp/python "
    "uv tool install --no-cache ";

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

Launch plan_npx(std::span<const std::string> words) {
  RunnerCommand npx = split_at_program(
      words, {"-p", "--package", "--registry", "--loglevel", "--userconfig", "--cafile"});
  npx.flags.push_back(npx.program);
  return {npx.program, std::string(kNpxSetup) + shell_line(npx.flags),
          "exec sh /opt/mcp/start " + shell_line(npx.arguments)};
}

Launch plan_uvx(std::span<const std::string> words) {
  const RunnerCommand uvx = split_at_program(words, {"--from",
                                                     "-w",
                                                     "--with",
                                                     "--with-requirements",
                                                     "-p",
                                                     "--python",
                                                     "-i",
                                                     "--index",
                                                     "--index-url",
                                                     "--default-index",
                                                     "--extra-index-url",
                                                     "-f",
                                                     "--find-links",
                                                     "-c",
                                                     "--constraints",
                                                     "--overrides",
                                                     "--prerelease",
                                                     "--resolution",
                                                     "--exclude-newer",
                                                     "--index-strategy",
                                                     "--refresh-package",
                                                     "--allow-insecure-host"});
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
  return {start.front(), std::string(kUvxSetup) + shell_line(install),
          "PATH=$(echo /opt/mcp/tools/*/bin):$PATH; exec " + shell_line(start)};
}

}  // namespace

Launch plan_launch(const Words& command) {
  // Desktop clients have a short PATH, so people write out where the runner is on their machine.
  const std::string program = command.front().substr(command.front().rfind('/') + 1);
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
  return {program, "", "exec " + shell_line(command)};
}

}  // namespace mayfly::api::mcp
