// The table of the agent's settings. The flags of `mayfly serve` and their help, the keys of the
// TOML file and the environment variables all come from it. A setting's default is the value that
// its field starts with.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include "agent/config/config.h"
#include "agent/config/fleet_config.h"

namespace mayfly::agent {

/// What a user wrote for a setting, or for one item of a list.
struct SettingText {
  std::string_view key;
  std::string_view text;

  /// Throws "<key> must be <expected>, not <text>".
  [[noreturn]] void reject(std::string_view expected) const;
};

/// Fills the field of one setting.
struct SettingParser {
  std::function<void(SettingText)> parse;
  /// The field's default as a user would write it, or empty.
  std::string initial;
  /// The flag may be repeated, and its value in Settings has a line for each item.
  bool is_list = false;
};

struct Setting {
  std::string key;
  /// "{}" stands for the default.
  std::string help;
  SettingParser parser;
  /// An environment variable that overrides the default config file.
  const char* variable = nullptr;

  std::string help_text() const { return fmt::format(fmt::runtime(help), parser.initial); }
};

using SettingTable = std::vector<Setting>;

// The rows of each table point into the argument, which must outlive them.

SettingTable agent_settings(Config& config);
SettingTable fleet_settings(FleetConfig& fleet);
/// Each key is an environment variable. They have no flag, since other users can read flags.
SettingTable fleet_secrets(FleetConfig& fleet);

/// Every flag and key, in the order of --help. The rows point at defaults, so do not apply them.
const SettingTable& all_settings();

/// Parses the values that `settings` has for these rows, under their keys after `prefix`.
void apply_settings(const SettingTable& table, const Settings& settings,
                    const std::string& prefix = "");

}  // namespace mayfly::agent
