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

/// A command, or the whole program. The variables that it fills must outlive the parse.
class Command {
 public:
  /// Returns the exit status.
  using Action = std::function<int()>;

  Command(const std::string& name, const std::string& help, const std::string& version);
  ~Command();

  /// `names` is such as "kill,rm". With no help it is hidden, and with no action it shows its help.
  Command& command(const std::string& names, const std::string& help, Action action = {});

  // `spec` is the flag's names and then what it takes, such as "-e,--env NAME=VALUE", or the name
  // of a positional argument, such as "ID". With no help, a flag is hidden.

  Command& flag(const std::string& spec, bool& target, const std::string& help);
  Command& repeated(const std::string& spec, std::vector<std::string>& target,
                    const std::string& help);
  Command& text(const std::string& spec, std::optional<std::string>& target,
                const std::string& help);
  Command& number(const std::string& spec, std::optional<double>& target, const std::string& help);
  Command& count(const std::string& spec, std::optional<unsigned>& target, unsigned max,
                 const std::string& help);

  /// Positional arguments that must be there: one, or one or more.
  Command& argument(const std::string& name, std::string& target, const std::string& help);
  Command& arguments(const std::string& name, std::vector<std::string>& target,
                     const std::string& help);

  /// Takes the first word that is neither a flag nor an argument, and all that follow it.
  Command& rest(const std::string& usage, std::vector<std::string>& target);

  /// Ends the help.
  Command& examples(const std::vector<std::string>& lines, const std::string& note = "");

  /// Prints a line "WORD<tab>HELP" for each command or flag that the last of `words` could become.
  void complete(std::span<char*> words) const;

  /// Parses, and runs the command that was named.
  int run(std::span<char*> argv);

 private:
  Command(CLI::App* app, Action action);

  int act() const;

  std::unique_ptr<CLI::App> root_;
  CLI::App* app_;
  Action action_;
  std::vector<std::string>* rest_ = nullptr;
  std::vector<std::unique_ptr<Command>> commands_;
};

}  // namespace mayfly::api::cli
