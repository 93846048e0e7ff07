#include "api/cli/flags/command.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

std::string names_in(const std::string& spec) { return spec.substr(0, spec.find(' ')); }

CLI::Option* describe(CLI::Option* option, const std::string& spec) {
  const std::size_t space = spec.find(' ');
  option->type_name(space == spec.npos ? "" : spec.substr(space + 1));
  return option->get_description().empty() ? option->group("") : option;
}

/// Shows in the usage line the words that CLI11 leaves to us.
class UsageWithRest : public CLI::Formatter {
 public:
  explicit UsageWithRest(std::string rest) : rest_(std::move(rest)) {}

  std::string make_usage(const CLI::App* app, std::string name) const override {
    return fmt::format("{} {}\n", base::trim(CLI::Formatter::make_usage(app, name)), rest_);
  }

 private:
  std::string rest_;
};

/// The command that these words lead to, if a command or a flag of its own may follow them.
const CLI::App* command_after(const CLI::App* app, std::span<char*> words) {
  bool wants_value = false;
  std::size_t arguments = 0;
  for (const std::string word : words) {
    if (std::exchange(wants_value, false)) {
      continue;
    }
    const auto named =
        app->get_subcommands([&](const CLI::App* each) { return each->check_name(word); });
    if (word.starts_with('-')) {
      const CLI::Option* flag = app->get_option_no_throw(word);
      wants_value = flag != nullptr && flag->get_items_expected_max() > 0;
    } else if (!named.empty()) {
      app = named.front();
    } else {
      ++arguments;
    }
    if (word == "--" || (app->get_prefix_command() && arguments > 1)) {
      return nullptr;
    }
  }
  return wants_value ? nullptr : app;
}

}  // namespace

Command::Command(const std::string& name, const std::string& help, const std::string& version)
    : root_(std::make_unique<CLI::App>(help, name)), app_(root_.get()) {
  app_->set_version_flag("--version", version);
  app_->require_subcommand(0, 1);
}

Command::Command(CLI::App* app, std::shared_ptr<Format> format)
    : app_(app), format_(std::move(format)) {}

Command::~Command() = default;

Command& Command::command(const std::string& names, const std::string& help) {
  const Words all = CLI::detail::split(names, ',');
  CLI::App* app = app_->add_subcommand(all.front(), help)->footer("");
  for (std::size_t index = 1; index < all.size(); ++index) {
    app->alias(all[index]);
  }
  if (help.empty()) {
    app->group("");
  }
  return *commands_.emplace_back(new Command(app, format_));
}

Command& Command::report(const std::string& names, const std::string& help) {
  return command(names, help).json();
}

Command& Command::list(const std::string& names, const std::string& help) {
  return report(names, help).add("-q,--quiet", format_->quiet, "Print only ids, in full");
}

Command& Command::add(const std::string& spec, bool& target, const std::string& help) {
  describe(app_->add_flag(spec, target, help), spec);
  return *this;
}

Command& Command::add(const std::string& spec, Words& target, const std::string& help) {
  if (!spec.starts_with('-')) {
    describe(app_->add_option(spec, target, help), spec)->required();
    return *this;
  }
  // CLI11's own binding would split "[a,b]" into two, and take the words that follow.
  describe(app_->add_option(names_in(spec), help), spec)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&target](const std::string& value) { target.push_back(value); });
  return *this;
}

Command& Command::add(const std::string& spec, OptionalText& target, const std::string& help) {
  // CLI11's own binding would drop an empty value.
  const auto keep = [&target](const std::string& value) { target = value; };
  describe(app_->add_option_function<std::string>(names_in(spec), keep, help), spec);
  return *this;
}

Command& Command::add(const std::string& spec, std::optional<double>& target,
                      const std::string& help) {
  describe(app_->add_option(names_in(spec), target, help), spec);
  return *this;
}

Command& Command::add(const std::string& spec, std::string& target, const std::string& help) {
  describe(app_->add_option(spec, target, help), spec)->required();
  return *this;
}

std::optional<unsigned>& Command::count(const std::string& spec, unsigned max,
                                        const std::string& help) {
  auto& target = variable<std::optional<unsigned>>();
  describe(app_->add_option(names_in(spec), target, help), spec)
      ->check(CLI::Range(1U, max).description(""));
  return target;
}

NetworkFlags& Command::network(NetworkFlags& target) {
  add("--allow RULE", target.allow, kAllowHelp);
  add("--secret NAME@HOST", target.secrets,
      "Put your variable NAME into requests to HOST. The code sees a placeholder");
  return target;
}

Words& Command::rest(const std::string& usage) {
  app_->prefix_command()->formatter(std::make_shared<UsageWithRest>(usage));
  rest_ = &variable<Words>();
  return *rest_;
}

void Command::examples(const Words& lines, const std::string& note) {
  app_->footer(fmt::format("{}Examples:\n  {}", note.empty() ? "" : note + "\n\n",
                           fmt::join(lines, "\n  ")));
}

void Command::complete(std::span<char*> words) const {
  const CLI::App* app =
      words.empty() ? nullptr : command_after(app_, words.first(words.size() - 1));
  if (app == nullptr) {
    return;
  }
  const std::string_view start = words.back();
  const auto offer = [&](const std::string& word, const auto* described) {
    if (word.starts_with(start) && !described->get_group().empty()) {
      fmt::print("{}\t{}\n", word, described->get_description());
    }
  };
  for (const CLI::App* command : app->get_subcommands({})) {
    offer(command->get_name(), command);
  }
  if (start.starts_with('-')) {
    for (const CLI::Option* flag : app->get_options()) {
      for (const std::string& name : flag->get_lnames()) {
        offer("--" + name, flag);
      }
      for (const std::string& name : flag->get_snames()) {
        offer("-" + name, flag);
      }
    }
  }
}

int Command::run(std::span<char*> argv) {
  const auto dashes = std::ranges::find(argv, std::string_view("--"));
  for (const auto& command : commands_) {
    if (command->after_dashes_ && dashes != argv.end() && command->app_->check_name(argv[1])) {
      command->after_dashes_->emplace(dashes + 1, argv.end());
      argv = {argv.begin(), dashes};
      break;
    }
  }
  try {
    app_->parse(static_cast<int>(argv.size()), argv.data());
  } catch (const CLI::ParseError& error) {
    return app_->exit(error) == 0 ? 0 : kOwnFailure;
  }
  return act();
}

int Command::act() const {
  for (const auto& command : commands_) {
    if (command->app_->parsed()) {
      return command->act();
    }
  }
  if (rest_) {
    *rest_ = app_->remaining();
    if (!rest_->empty() && rest_->front().starts_with('-')) {
      base::fail(base::ErrorKind::kInvalid, "{} is not a flag of {}. See its --help",
                 base::printable(rest_->front()), app_->get_name());
    }
  }
  if (action_) {
    return action_(*format_);
  }
  const CLI::App* parent = app_->get_parent();
  std::fputs(app_->help(parent ? parent->get_name() : "").c_str(), stderr);
  return kOwnFailure;
}

}  // namespace mayfly::api::cli
