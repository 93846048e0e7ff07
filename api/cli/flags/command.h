// Declares commands and their flags. Behind it is CLI11, which takes long to compile.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

// NOLINTNEXTLINE(readability-identifier-naming)
namespace CLI {
class App;
}

namespace mayfly::api::cli {

/// The exit status when mayfly itself fails, as with `docker run` and `timeout`.
inline constexpr int kOwnFailure = 125;

// For the flags that several commands have.
inline constexpr const char* kEnvFlag = "-e,--env NAME[=VALUE]";
inline constexpr const char* kEnvHelp = "Set a variable. Without =VALUE, it has the value of yours";
inline constexpr const char* kExcludeHelp =
    "Leave these out of the folders that go in, such as .env";
inline constexpr const char* kAllowHelp =
    "Let it connect to a name, *.NAME, address or range, at :PORT (80 and 443)";
inline constexpr const char* kIdHelp = "A sandbox's id, or the start of it";
inline constexpr const char* kTemplateHelp = "code-interpreter (the default), base or your own";
inline constexpr const char* kListedTenantHelp =
    "This tenant's, or with '*' all, for the admin key";

using Words = std::vector<std::string>;
using OptionalText = std::optional<std::string>;

/// How a command reports: as a table or lines, as JSON, or only ids.
struct Format {
  bool json = false;
  bool quiet = false;
};

struct NetworkFlags {
  Words allow;
  /// NAME@HOST
  Words secrets;
};

/// A command, or the whole program. It owns the variables of its flags, so its action can capture
/// them by reference.
class Command {
 public:
  Command(const std::string& name, const std::string& help, const std::string& version);
  ~Command();

  /// Adds a subcommand. `names` is such as "kill,rm". With no help it is hidden.
  Command& command(const std::string& names, const std::string& help);
  /// The same, with --json.
  Command& report(const std::string& names, const std::string& help);
  /// The same, with --json and --quiet.
  Command& list(const std::string& names, const std::string& help);

  /// `body` takes a Format, and returns the exit status, or nothing for 0. A command that has
  /// no action shows its help.
  template <typename Action>
  void action(Action body) {
    if constexpr (std::is_void_v<std::invoke_result_t<Action, Format>>) {
      action_ = [body](Format format) {
        body(format);
        return 0;
      };
    } else {
      action_ = std::move(body);
    }
  }

  /// A variable that lives as long as the command.
  template <typename Value>
  Value& variable() {
    return *std::static_pointer_cast<Value>(variables_.emplace_back(std::make_shared<Value>()));
  }

  // `spec` is the flag's names and then what it takes, such as "-e,--env NAME=VALUE", or the name
  // of a positional argument, such as "ID". With no help, a flag is hidden. A positional argument
  // is required unless its type is optional.

  Command& add(const std::string& spec, bool& target, const std::string& help);
  Command& add(const std::string& spec, std::string& target, const std::string& help);
  Command& add(const std::string& spec, Words& target, const std::string& help);
  Command& add(const std::string& spec, OptionalText& target, const std::string& help);
  Command& add(const std::string& spec, std::optional<double>& target, const std::string& help);

  /// The same, with a new variable.
  template <typename Value>
  Value& add(const std::string& spec, const std::string& help) {
    auto& target = variable<Value>();
    add(spec, target, help);
    return target;
  }

  /// A whole number from 1 to `max`.
  std::optional<unsigned>& count(const std::string& spec, unsigned max, const std::string& help);

  /// --json, for a command that is not a report().
  Command& json() { return add("--json", format_->json, "Print JSON"); }

  /// --allow and --secret.
  NetworkFlags& network(NetworkFlags& target);
  NetworkFlags& network() { return network(variable<NetworkFlags>()); }

  /// The first word that is neither a flag nor an argument, and all that follow it.
  Words& rest(const std::string& usage);

  /// The words after "--", if there is one. Only for a command directly under the program.
  std::optional<Words>& after_dashes() {
    return *(after_dashes_ = &variable<std::optional<Words>>());
  }

  /// Ends the help.
  void examples(const Words& lines, const std::string& note = "");

  /// Prints a line "WORD<tab>HELP" for each command or flag that the last of `words` could become.
  void complete(std::span<char*> words) const;

  /// Parses, and runs the command that was named.
  int run(std::span<char*> argv);

 private:
  Command(CLI::App* app, std::shared_ptr<Format> format);

  int act() const;

  std::unique_ptr<CLI::App> root_;
  CLI::App* app_;
  /// One for the whole program, so that --json counts before a subcommand too.
  std::shared_ptr<Format> format_ = std::make_shared<Format>();
  std::function<int(Format)> action_;
  std::vector<std::shared_ptr<void>> variables_;
  std::optional<Words>* after_dashes_ = nullptr;
  Words* rest_ = nullptr;
  std::vector<std::unique_ptr<Command>> commands_;
};

}  // namespace mayfly::api::cli
