#include "agent/config/config.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <sstream>

#include <toml++/toml.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;

constexpr auto kSettings = std::to_array<Setting>({
    {"listen", "IP address and port of the API (127.0.0.1:7070); port 0 picks a free one"},
    {"state-dir", "Folder for the key, the log and sandboxes' disks (~/.local/state/mayfly)"},
    {"accel", "kvm, emulated, or auto: kvm where the hardware has it (auto)"},
    {"memory-mib", "RAM of all running VMs together; further calls wait (most of the host's)"},
    {"pool", "VMs kept ready for calls, per template and hot snapshot; 0 for none (1)"},
    {"stored-mib", "Size of all snapshots, templates and paused sandboxes together (262144)"},
    {"cache-mib", "Size at which unused kernels, images and bakes leave the cache (16384)"},
    {"idle-timeout-seconds",
     "Stop after this long with no connection or busy sandbox; 0 for never (0)"},
    {"idle-pause-seconds", "Pause a sandbox that states no ttl once it is idle this long (300)"},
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
    {"allow", "Rule for sandboxes created with no policy, such as api.example.com:443", true},
    {"block", "Rule that no tenant's policy can override, such as *.example.org", true},
    {"add-host", "NAME=IP: a name that the gateway resolves itself, and a rule may allow", true},
    {"dns", "IP:PORT of the DNS server that the gateway asks (the host's)"},
    {"egress-ca-file", "PEM file with the CAs that vouch for a secret's hosts (the host's)"},
    {"egress-connections", "Most connections that one sandbox may have open (256)"},
    {"egress-connections-per-second", "Rate of one sandbox's new connections (200)"},
    {"egress-sent-mib", "How much one sandbox may send in all its life (1024)"},
    {"preview-domain", "Domain of preview URLs (none: each preview has a loopback port)"},
    {"preview-all-ports", "true to serve previews of ports that were not opened (false)"},
    {"mcp-origin", "Origin that may send MCP requests, such as https://app.example.org", true},
    {"etcd", "URL of an etcd member; makes this agent one of a fleet", true},
    {"s3", "URL of the fleet's bucket, such as https://s3.example.org/mayfly"},
    {"s3-region", "Region that its requests are signed for (us-east-1)"},
    {"advertise", "URL at which the other agents reach this one (that of --listen)"},
    {"host-name", "This host's name in the fleet (the machine's)"},
    {"host-lease-seconds", "How long a silent host takes to count as gone (10)"},
    {"fleet-ca-file", "PEM file with the CAs that vouch for etcd, S3 and peers (the host's)"},
    {"etcd-certificate", "PEM file with a client certificate and its key, for etcd"},
});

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

bool is_list_setting(std::string_view key) {
  return std::ranges::any_of(kSettings,
                             [&](const Setting& each) { return each.is_list && each.key == key; });
}

std::vector<std::string_view> items_in(std::string_view text) {
  std::vector<std::string_view> items;
  for (text = base::trim(text); !text.empty();
       text = base::trim(text.substr(items.back().size()))) {
    items.push_back(base::trim(text.substr(0, text.find('\n'))));
  }
  return items;
}

std::vector<gateway::Rule> rules_in(const std::string& key, std::string_view text) {
  std::vector<gateway::Rule> rules;
  try {
    std::ranges::transform(items_in(text), std::back_inserter(rules), gateway::Rule::parse);
  } catch (const base::Error& error) {
    base::fail(ErrorKind::kInvalid, "{}: {}", key, error.what());
  }
  if (rules.size() > gateway::Policy::kMaxRules) {
    base::fail(ErrorKind::kInvalid, "{} holds more than {} rules", key, gateway::Policy::kMaxRules);
  }
  return rules;
}

/// A host with one port or none, in any spelling that a rule may have. Empty for anything else.
gateway::Destination one_host(std::string_view text) {
  try {
    const auto rule = gateway::Rule::parse(text);
    const auto ports = rule.ports.value_or(gateway::Rule::Ports());
    if (rule.kind == gateway::Rule::Kind::kName && ports.first == ports.last) {
      return {rule.name, ports.first};
    }
    if (rule.kind == gateway::Rule::Kind::kRange && rule.prefix_bits == 128 &&
        ports.first == ports.last) {
      return {rule.address.text(), ports.first};
    }
    return {};
  } catch (const base::Error&) {
    return {};
  }
}

void add_host(gateway::HostRules& rules, std::string_view item) {
  const std::size_t equals = item.find('=');
  const auto name = gateway::canonical_host(item.substr(0, equals));
  const gateway::Destination target = one_host(item.substr(equals + 1));
  const auto address = gateway::Address::parse(target.host);
  if (!name || gateway::Address::parse(*name) || !address || target.port != 0) {
    base::fail(ErrorKind::kInvalid,
               "add-host must be NAME=IP, such as db.example.org=127.0.0.1, not \"{}\"",
               base::printable(item));
  }
  if (rules.added_hosts.try_emplace(*name, *address).first->second != *address) {
    base::fail(ErrorKind::kInvalid, "add-host gives {} two addresses", *name);
  }
}

std::string dns_server(std::string_view text) {
  gateway::Destination server = one_host(text);
  if (!gateway::Address::parse(server.host) || text.contains("://")) {
    base::fail(ErrorKind::kInvalid,
               "dns must be an IP address and a port, such as 127.0.0.1:53, not \"{}\"",
               base::printable(text));
  }
  server.port = server.port == 0 ? 53 : server.port;
  return server.text();
}

std::string domain_of_previews(std::string_view text) {
  // People copy it from their wildcard certificate or DNS record.
  const gateway::Destination domain = one_host(text.substr(text.starts_with("*.") ? 2 : 0));
  if (domain.host.empty() || gateway::Address::parse(domain.host) ||
      (domain.port != 0 && domain.port != 443)) {
    base::fail(
        ErrorKind::kInvalid,
        "preview-domain must be a name with no port, such as preview.example.org, not \"{}\"",
        base::printable(text));
  }
  return domain.host;
}

std::string origin_in(std::string_view text) {
  std::string origin = base::fold(text.substr(0, text.find_last_not_of('/') + 1));
  if (!origin.contains("://") || std::ranges::count(origin, '/') != 2) {
    base::fail(
        ErrorKind::kInvalid,
        "mcp-origin must be SCHEME://HOST[:PORT], such as https://app.example.org, not \"{}\"",
        base::printable(text));
  }
  return origin;
}

void apply_network_setting(Config& config, const std::string& key, std::string_view text) {
  if (key == "allow") {
    config.default_policy.allow = rules_in(key, text);
  } else if (key == "block") {
    config.gateway.host_rules.block = rules_in(key, text);
  } else if (key == "add-host") {
    for (const std::string_view item : items_in(text)) {
      add_host(config.gateway.host_rules, item);
    }
  } else if (key == "dns") {
    config.dns = dns_server(text);
  } else if (key == "egress-ca-file") {
    config.egress_ca_file = absolute(expand_home(text));
  } else if (key == "egress-connections") {
    config.gateway.limits.connections = whole_number(key, text, 1, 1U << 16);
  } else if (key == "egress-connections-per-second") {
    config.gateway.limits.connections_per_second = whole_number(key, text, 1, 1U << 20);
  } else if (key == "egress-sent-mib") {
    config.gateway.limits.sent_bytes = whole_number(key, text, 1, 1U << 30) * base::kMiB;
  } else if (key == "preview-domain") {
    config.preview_domain = domain_of_previews(text);
  } else if (key == "preview-all-ports") {
    config.preview_all_ports = truth(key, text);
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
  } else if (key == "idle-pause-seconds") {
    config.idle_pause = seconds(whole_number(key, text, 1, 24 * 3600));
  } else if (key == "timeout-seconds") {
    config.limits.timeout = seconds(whole_number(key, text, 1, kMaxSeconds));
  } else if (key == "max-timeout-seconds") {
    config.limits.max_timeout = seconds(whole_number(key, text, 1, kMaxSeconds));
  } else if (key == "max-output-bytes") {
    config.limits.output_bytes = whole_number(key, text, 0, kMaxOutputBytes);
  } else if (key == "max-request-bytes") {
    config.limits.request_bytes = whole_number(key, text, base::kKiB, base::kGiB);
  } else if (key == "pool") {
    config.pool = whole_number(key, text, 0, 64);
  } else if (key == "stored-mib") {
    config.stored_bytes = whole_number(key, text, 0, 1U << 30) * base::kMiB;
  } else if (key == "cache-mib") {
    config.cache_bytes = whole_number(key, text, 0, 1U << 30) * base::kMiB;
  } else if (key == "queue-seconds") {
    config.queue_limit = seconds(whole_number(key, text, 0, 3600));
  } else if (key.starts_with("tenant-") && !key.contains('.')) {
    apply_allowance(config.allowance, key, text);
  } else if (key == "tls-certificate") {
    config.tls_certificate = absolute(expand_home(text));
  } else if (key == "tls-key") {
    config.tls_key = absolute(expand_home(text));
  } else if (key == "audit-file-kib") {
    config.audit_rotation.file_bytes = whole_number(key, text, 1, 1U << 20) * base::kKiB;
  } else if (key == "audit-files") {
    config.audit_rotation.kept_files = whole_number(key, text, 0, 1U << 20);
  } else if (key == "dangerously-skip-jail") {
    config.dangerously_skip_jail = truth(key, text);
  } else if (key == "mcp-origin") {
    for (const std::string_view item : items_in(text)) {
      config.mcp_origins.push_back(origin_in(item));
    }
  } else if (key == "servers") {
    config.servers = text;
  } else {
    apply_network_setting(config, key, text);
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
    if (std::ranges::none_of(kSettings, [&](const Setting& each) { return each.key == key; })) {
      base::fail(ErrorKind::kInvalid, "{} is not a setting. {}", where,
                 tenant.empty() ? "See mayfly serve --help"
                                : "A tenant has sandboxes, memory-mib, stored-mib and "
                                  "requests-per-second");
    }
    const std::string text =
        is_list_setting(key) ? list_text(node, where) : scalar_text(node, where);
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
    if (base::trim(text).empty() && !is_list_setting(key)) {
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
