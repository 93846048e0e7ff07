#include "agent/config/config.h"

#include <algorithm>
#include <sstream>

#include <toml++/toml.h>

#include "agent/config/settings.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;

toml::table parse_toml(const Path& file) {
  try {
    return toml::parse(base::read_file(file, base::kMiB));
  } catch (const toml::parse_error& error) {
    base::fail(ErrorKind::kInvalid, "{}, line {}: {}", file.string(), error.source().begin.line,
               base::printable(error.description()));
  }
}

std::string scalar_text(const toml::node& node, const std::string& where) {
  if (!node.is_string() && !node.is_integer() && !node.is_boolean()) {
    base::fail(ErrorKind::kInvalid, "{} must be a string, a whole number, true or false", where);
  }
  return node.is_string()    ? node.as_string()->get()
         : node.is_boolean() ? fmt::format("{}", node.as_boolean()->get())
                             : std::to_string(node.as_integer()->get());
}

std::string list_text(const toml::node& node, const std::string& where) {
  if (node.is_string()) {
    return node.as_string()->get();
  }
  const toml::array* items = node.as_array();
  if (items == nullptr || !(items->empty() || items->is_homogeneous(toml::node_type::string))) {
    base::fail(ErrorKind::kInvalid, "{} must be a string or a list of strings", where);
  }
  std::string lines;
  for (const toml::node& item : *items) {
    lines += item.as_string()->get() + '\n';
  }
  return lines;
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
    if (key == "servers" && node.is_table()) {
      std::ostringstream json;
      json << toml::json_formatter(node);
      settings[key] = json.str();
      continue;
    }
    const auto setting = std::ranges::find(all_settings(), key, &Setting::key);
    if (setting == all_settings().end()) {
      base::fail(ErrorKind::kInvalid, "{} is not a setting. {}", where,
                 tenant.empty() ? "See mayfly serve --help"
                                : "A tenant has sandboxes, memory-mib, stored-mib and "
                                  "requests-per-second");
    }
    const std::string text =
        setting->parser.is_list ? list_text(node, where) : scalar_text(node, where);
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

Settings read_config_file(const Path& file) {
  Settings settings;
  read_table(parse_toml(file), "", file, settings);
  return settings;
}

Settings local_settings() {
  const Path file = default_config_file();
  std::error_code unreadable;
  Settings settings = exists(file, unreadable) ? read_config_file(file) : Settings();
  for (const Setting& setting : all_settings()) {
    if (const auto value = setting.variable ? environment(setting.variable) : std::nullopt) {
      settings[setting.key] = *value;
    }
  }
  return settings;
}

Config make_config(const Settings& settings) {
  for (const auto& [key, text] : settings) {
    const auto setting = std::ranges::find(all_settings(), key, &Setting::key);
    if (base::trim(text).empty() && (setting == all_settings().end() || !setting->parser.is_list)) {
      base::fail(ErrorKind::kInvalid, "{} must not be empty", key);
    }
  }
  Config config;
  apply_settings(agent_settings(config), settings);
  for (const auto& [key, text] : settings) {
    if (const std::size_t dot = key.rfind('.'); dot != key.npos) {
      Config own{.allowance = config.allowance};
      apply_settings(agent_settings(own), settings, key.substr(0, dot + 1));
      config.allowances[key.substr(0, dot)] = own.allowance;
    } else if (key == "servers") {
      config.servers = text;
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
