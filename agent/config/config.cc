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

constexpr std::array<Setting, 19> kSettings = {{
    {"listen", "IP address and port of the API (127.0.0.1:7070); port 0 picks a free one"},
    {"state-dir", "Folder for the key, the log and sandboxes' disks (~/.local/state/mayfly)"},
    {"accel", "kvm, emulated, or auto: kvm where the hardware has it (auto)"},
    {"memory-mib", "RAM of all running VMs together; further calls wait (most of the host's)"},
    {"idle-timeout-seconds", "Stop after this long without a connection; 0 for never (0)"},
    {"timeout-seconds", "Time limit of a call that states none (25)"},
    {"max-timeout-seconds", "Longest time limit that a call may state (3600)"},
    {"max-output-bytes", "How much of each output stream a JSON reply keeps (1048576)"},
    {"max-request-bytes", "Largest JSON request (16777216)"},
    {"queue-seconds", "How long a VM may wait for room on a full host (20)"},
    {"tenant-sandboxes", "Most sandboxes of one tenant, running or not (256)"},
    {"tenant-memory-mib", "RAM of one tenant's running VMs (no limit but the host's)"},
    {"tenant-stored-mib", "Size of one tenant's snapshots and paused sandboxes (65536)"},
    {"tenant-requests-per-second", "Rate of one tenant's requests (1000)"},
    {"tls-certificate", "PEM file with the certificate chain; turns TLS on"},
    {"tls-key", "PEM file with the certificate's private key"},
    {"audit-file-kib", "Size at which the audit log goes on in a new file (16384)"},
    {"audit-files", "How many of those files are kept; 0 for all (0)"},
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

void apply_allowance(Allowance& allowance, const std::string& key, std::string_view text) {
  const std::uint64_t count = whole_number(key, text, key.ends_with("-second") ? 1 : 0, 1U << 30);
  if (key.ends_with("tenant-sandboxes")) {
    allowance.sandboxes = count;
  } else if (key.ends_with("tenant-memory-mib")) {
    allowance.memory_bytes = count * base::kMiB;
  } else if (key.ends_with("tenant-stored-mib")) {
    allowance.stored_bytes = count * base::kMiB;
  } else {
    allowance.requests_per_second = count;
  }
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
  } else if (key == "queue-seconds") {
    config.queue_limit = seconds(whole_number(key, text, 0, 3600));
  } else if (key.starts_with("tenant-") && !key.contains('.')) {
    apply_allowance(config.allowance, key, text);
  } else if (key == "tls-certificate") {
    config.tls_certificate = absolute(expand_home(text));
  } else if (key == "tls-key") {
    config.tls_key = absolute(expand_home(text));
  } else if (key == "audit-file-kib") {
    config.audit_file_bytes = whole_number(key, text, 1, 1U << 20) * base::kKiB;
  } else if (key == "audit-files") {
    config.audit_files = whole_number(key, text, 0, 1U << 20);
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

/// `tenant` is empty for the file's top level.
void read_table(const toml::table& table, const std::string& tenant, const Path& file,
                Settings& settings) {
  for (const auto& [spelled, node] : table) {
    std::string key = (tenant.empty() ? "" : "tenant-") + base::fold(spelled.str());
    std::ranges::replace(key, '_', '-');
    const auto where = fmt::format("{}, line {}: \"{}\"", file.string(),
                                   spelled.source().begin.line, base::printable(spelled.str()));
    if (key == "tenants" && node.is_table()) {
      for (const auto& [name, own] : *node.as_table()) {
        if (!own.is_table() || base::fold(name.str()).empty()) {
          base::fail(ErrorKind::kInvalid, "{} must hold a table for each tenant", where);
        }
        read_table(*own.as_table(), base::fold(name.str()), file, settings);
      }
      continue;
    }
    if (std::ranges::none_of(kSettings, [&](const Setting& each) { return each.key == key; })) {
      base::fail(ErrorKind::kInvalid, "{} is not a setting. {}", where,
                 tenant.empty() ? "See mayfly serve --help"
                                : "A tenant has sandboxes, memory-mib, stored-mib and "
                                  "requests-per-second");
    }
    if (!node.is_string() && !node.is_integer() && !node.is_boolean()) {
      base::fail(ErrorKind::kInvalid, "{} must be a string, a whole number, true or false", where);
    }
    const std::string text = node.is_string()    ? node.as_string()->get()
                             : node.is_boolean() ? fmt::format("{}", node.as_boolean()->get())
                                                 : std::to_string(node.as_integer()->get());
    if (!settings.emplace(tenant.empty() ? key : tenant + "." + key, text).second) {
      base::fail(ErrorKind::kInvalid, "{} is set twice", where);
    }
  }
}

}  // namespace

const Allowance& Config::allowance_of(const std::string& tenant) const {
  const auto own = allowances.find(tenant);
  return own == allowances.end() ? allowance : own->second;
}

std::span<const Setting> all_settings() { return kSettings; }

Settings read_config_file(const Path& file) {
  Settings settings;
  read_table(parse_toml(file), "", file, settings);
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
  for (const auto& [key, text] : settings) {
    if (const std::size_t dot = key.rfind('.'); dot != key.npos) {
      const auto own = config.allowances.try_emplace(key.substr(0, dot), config.allowance).first;
      apply_allowance(own->second, key, base::trim(text));
    }
  }
  if (config.tls_certificate.empty() != config.tls_key.empty()) {
    base::fail(ErrorKind::kInvalid, "tls-certificate and tls-key go together");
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
