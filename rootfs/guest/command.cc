#include "rootfs/guest/command.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <ranges>
#include <utility>

#include "rootfs/guest/login_path.h"
#include "rootfs/guest/path.h"

namespace mayfly::rootfs {
namespace {

using base::ErrorKind;
using protocol::guest::Language;

struct Runtime {
  const char* program;
  const char* default_filename;
};

constexpr std::array kRuntimes = {
    Runtime{"python3", "main.py"},
    Runtime{"bash", "main.sh"},
    Runtime{"node", "main.js"},
};

/// The kernel's MAX_ARG_STRLEN. The warm interpreter could take more, but no child of it could.
constexpr std::size_t kMaxStringSize = 128 * base::kKiB;

const Runtime& runtime_of(Language language) { return kRuntimes.at(std::to_underlying(language)); }

const char* shell() { return find_program("bash") ? "bash" : "sh"; }

void check_passable(std::string_view text, std::string_view what) {
  if (text.contains('\0')) {
    base::fail(ErrorKind::kInvalid, "{} cannot hold a NUL character", what);
  }
  if (text.size() >= kMaxStringSize) {
    base::fail(ErrorKind::kTooLarge, "{} must be shorter than {} KiB. Pass it as a file instead",
               what, kMaxStringSize / base::kKiB);
  }
}

}  // namespace

std::optional<std::string> find_program(const std::string& name) {
  const std::string folders = fmt::format("{}:{}", default_variables().at("PATH"), kSearchPath);
  for (const auto folder : std::views::split(folders, ':')) {
    std::string path = fmt::format("{}/{}", std::string_view(folder.begin(), folder.end()), name);
    if (::access(path.c_str(), X_OK) == 0) {
      return path;
    }
  }
  return std::nullopt;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& extra) {
  std::map<std::string, std::string> variables = extra;
  variables.insert(default_variables().begin(), default_variables().end());
  if (variables["PATH"] != kSearchPath) {
    variables.emplace(kLoginPathVariable, variables["PATH"]);
  }

  std::vector<std::string> environment;
  for (const auto& [name, value] : variables) {
    if (name.empty() || name.contains('=')) {
      base::fail(ErrorKind::kInvalid, "\"{:.100}\" cannot be the name of a variable", name);
    }
    check_passable(environment.emplace_back(name + "=" + value),
                   "the variable " + name.substr(0, 100));
  }
  return environment;
}

std::string clean_source(Language language, std::string source) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (language != Language::kPython && source.starts_with(kByteOrderMark)) {
    source.erase(0, kByteOrderMark.size());
  }
  // The first line tells how the script was saved. In any other, a CRLF is there on purpose.
  const std::size_t first_end = source.find('\n');
  if (language != Language::kShell || first_end == std::string::npos ||
      !std::string_view(source).substr(0, first_end).ends_with('\r')) {
    return source;
  }
  std::string clean;
  for (const char each : source) {
    if (each == '\n' && clean.ends_with('\r')) {
      clean.pop_back();
    }
    clean += each;
  }
  return clean;
}

std::string source_path(const protocol::guest::Run& run) {
  if (run.filename.contains('/') || run.filename.contains('\0') || run.filename == "." ||
      run.filename == "..") {
    base::fail(ErrorKind::kInvalid, "\"{:.100}\" is not a file's name", run.filename);
  }
  std::string name =
      run.filename.empty() ? runtime_of(run.language).default_filename : run.filename;
  // Python and Node import from beside the script. A bare command should not find itself in `ls`.
  if (run.filename.empty() && run.language == Language::kShell) {
    return fmt::format("{}/{}", kRunFolder, name);
  }
  for (struct stat taken{}; ::lstat(name.c_str(), &taken) == 0;) {
    name.insert(0, "_");
  }
  return name.starts_with('-') ? "./" + name : name;
}

Command command_for(const protocol::guest::Run& run, const std::string& source_path) {
  const char* program =
      run.language == Language::kShell ? shell() : runtime_of(run.language).program;
  Command command{.arguments = {program, source_path}, .environment = environment_with(run.env)};
  for (const std::string& argument : run.args) {
    check_passable(command.arguments.emplace_back(argument), "an argument");
  }
  return command;
}

Command command_for(protocol::guest::Exec exec) {
  if (exec.command.contains('\0')) {
    base::fail(ErrorKind::kInvalid, "a command cannot hold a NUL character");
  }
  if (exec.terminal) {
    exec.env.emplace("TERM", "xterm-256color");
  }
  Command command{.arguments = {shell()},
                  .environment = environment_with(exec.env),
                  .folder = whole_path(exec.folder),
                  .terminal = exec.terminal};
  std::string text = clean_source(Language::kShell, std::move(exec.command));
  if (text.empty() && exec.terminal) {
    command.arguments.emplace_back("-l");
    return command;
  }
  if (text.size() >= kMaxStringSize) {
    command.script = std::exchange(text, fmt::format(". /dev/fd/{}", kChannelFd));
  }
  command.arguments.insert(command.arguments.end(), {"-c", "--", std::move(text)});
  return command;
}

}  // namespace mayfly::rootfs
