#include "agent/config/config.h"

#include <algorithm>
#include <array>
#include <charconv>

#include <toml++/toml.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;

constexpr std::array<Setting, 10> kSettings = {{
    {"listen", "IP address and port of the API (127.0.0.1:7070); port 0 picks a free one"},
    {"state-dir", "Folder for the key, the log and sandboxes' disks (~/.local/state/mayfly)"},
    {"accel", "kvm, emulated, or auto: kvm where the hardware has it (auto)"},
    {"memory-mib", "RAM of all running VMs together; further calls wait (most of the host's)"},
    {"idle-timeout-seconds", "Stop after this long without a connection; 0 for never (0)"},
    {"timeout-seconds", "Time limit of a call that states none (25)"},
    {"max-timeout-seconds", "Longest time limit that a call may state (3600)"},
    {"max-output-bytes", "How much of each output stream a JSON reply keeps (1048576)"},
    {"max-request-bytes", "Largest JSON request (16777216)"},
    {"dangerously-skip-jail", "true to run VMMs in no namespaces, held by seccomp alone (false)"},
}};

constexpr std::uint64_t kMaxSeconds = 30 * 24 * 3600;

std::uint64_t whole_number(const std::string& key, std::string_view text, std::uint64_t min,
                           std::uint64_t max) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number < min || number > max) {
    base::fail(ErrorKind::kInvalid, "{} must be a whole number from {} to {}, not \"{}\"", key, min,
               max, base::printable(text));
  }
  return number;
}

Accel accel_named(std::string_view text) {
  constexpr std::array<std::string_view, 3> kNames = {"auto", "kvm", "emulated"};
  const auto* found = std::ranges::find(kNames, base::fold(text));
  if (found == kNames.end()) {
    base::fail(ErrorKind::kInvalid, "accel must be auto, kvm or emulated, not \"{}\"",
               base::printable(text));
  }
  return static_cast<Accel>(found - kNames.begin());
}

bool truth(const std::string& key, std::string_view text) {
  const std::string word = base::fold(text);
  if (word != "true" && word != "false") {
    base::fail(ErrorKind::kInvalid, "{} must be true or false, not \"{}\"", key,
               base::printable(text));
  }
  return word == "true";
}

void apply_setting(Config& config, const std::string& key, std::string_view text) {
  using std::chrono::seconds;
  if (key == "listen") {
    config.listen = text;
  } else if (key == "state-dir") {
    config.state_dir = absolute(expand_home(text));
  } else if (key == "accel") {
    config.accel = accel_named(text);
  } else if (key == "memory-mib") {
    config.memory_bytes = whole_number(key, text, 256, 1U << 26) * base::kMiB;
  } else if (key == "idle-timeout-seconds") {
    if (const auto count = whole_number(key, text, 0, kMaxSeconds)) {
      config.idle_timeout = seconds(count);
    }
  } else if (key == "timeout-seconds") {
    config.limits.timeout = seconds(whole_number(key, text, 1, kMaxSeconds));
  } else if (key == "max-timeout-seconds") {
    config.limits.max_timeout = seconds(whole_number(key, text, 1, kMaxSeconds));
  } else if (key == "max-output-bytes") {
    config.limits.output_bytes = whole_number(key, text, 0, kMaxOutputBytes);
  } else if (key == "max-request-bytes") {
    config.limits.request_bytes = whole_number(key, text, base::kKiB, base::kGiB);
  } else if (key == "dangerously-skip-jail") {
    config.dangerously_skip_jail = truth(key, text);
  }
}

toml::table parse_toml(const Path& file) {
  try {
    return toml::parse(base::read_file(file, base::kMiB));
  } catch (const toml::parse_error& error) {
    base::fail(ErrorKind::kInvalid, "{}, line {}: {}", file.string(), error.source().begin.line,
               base::printable(error.description()));
  }
}

}  // namespace

std::span<const Setting> all_settings() { return kSettings; }

Settings read_config_file(const Path& file) {
  Settings settings;
  for (const auto& [spelled, node] : parse_toml(file)) {
    std::string key = base::fold(spelled.str());
    std::ranges::replace(key, '_', '-');
    const auto where = fmt::format("{}, line {}: \"{}\"", file.string(),
                                   spelled.source().begin.line, base::printable(spelled.str()));
    if (std::ranges::none_of(kSettings, [&](const Setting& each) { return each.key == key; })) {
      base::fail(ErrorKind::kInvalid, "{} is not a setting. See mayfly serve --help", where);
    }
    if (!node.is_string() && !node.is_integer() && !node.is_boolean()) {
      base::fail(ErrorKind::kInvalid, "{} must be a string, a whole number, true or false", where);
    }
    const std::string text = node.is_string()    ? node.as_string()->get()
                             : node.is_boolean() ? fmt::format("{}", node.as_boolean()->get())
                                                 : std::to_string(node.as_integer()->get());
    if (!settings.emplace(key, text).second) {
      base::fail(ErrorKind::kInvalid, "{} is set twice", where);
    }
  }
  return settings;
}

Config make_config(const Settings& settings) {
  Config config;
  for (const auto& [key, text] : settings) {
    if (base::trim(text).empty()) {
      base::fail(ErrorKind::kInvalid, "{} must not be empty", key);
    }
    apply_setting(config, key, base::trim(text));
  }
  if (config.state_dir.empty()) {
    config.state_dir = default_state_folder();
  }
  if (settings.contains("timeout-seconds") && config.limits.timeout > config.limits.max_timeout) {
    base::fail(ErrorKind::kInvalid, "timeout-seconds is more than max-timeout-seconds");
  }
  config.limits.timeout = std::min(config.limits.timeout, config.limits.max_timeout);
  return config;
}

}  // namespace mayfly::agent
