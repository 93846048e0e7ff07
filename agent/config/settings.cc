#include "agent/config/settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>
#include <ranges>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;
using base::kGiB;
using base::kKiB;
using base::kMiB;

constexpr std::uint64_t kMaxSeconds = 30 * 24 * 3600;
constexpr std::uint64_t kMaxCount = 1U << 30;

std::uint64_t whole_number(SettingText in, std::uint64_t min, std::uint64_t max) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(in.text.begin(), in.text.end(), number);
  if (error != std::errc() || end != in.text.end() || number < min || number > max) {
    in.reject(fmt::format("a whole number from {} to {}", min, max));
  }
  return number;
}

SettingParser number(std::uint64_t& field, std::uint64_t min, std::uint64_t max,
                     std::uint64_t unit = 1) {
  return {[=, &field](SettingText in) { field = whole_number(in, min, max) * unit; },
          std::to_string(field / unit)};
}

SettingParser number(std::chrono::seconds& field, std::uint64_t min, std::uint64_t max) {
  return {[=, &field](SettingText in) { field = std::chrono::seconds(whole_number(in, min, max)); },
          std::to_string(field.count())};
}

SettingParser boolean(bool& field) {
  const auto parse = [&field](SettingText in) {
    field = base::fold(in.text) == "true";
    if (!field && base::fold(in.text) != "false") {
      in.reject("true or false");
    }
  };
  return {parse, field ? "true" : "false"};
}

SettingParser any_text(std::string& field) {
  return {[&field](SettingText in) { field = in.text; }, field};
}

SettingParser file_path(Path& field) {
  return {[&field](SettingText in) { field = absolute(expand_home(in.text)); }};
}

template <typename Field, typename Value>
SettingParser parsed(Field& field, Value (*parse)(SettingText), std::string initial = "") {
  return {[&field, parse](SettingText in) { field = parse(in); }, std::move(initial)};
}

template <typename Item>
SettingParser list_of(std::vector<Item>& field, Item (*parse)(SettingText)) {
  return {.parse = [&field, parse](SettingText in) { field.push_back(parse(in)); },
          .is_list = true};
}

SettingParser rule_list(std::vector<gateway::Rule>& field) {
  const auto add = [&field](SettingText in) {
    try {
      field.push_back(gateway::Rule::parse(in.text));
    } catch (const base::Error& error) {
      base::fail(ErrorKind::kInvalid, "{}: {}", in.key, error.what());
    }
    if (field.size() > gateway::Policy::kMaxRules) {
      base::fail(ErrorKind::kInvalid, "{} holds more than {} rules", in.key,
                 gateway::Policy::kMaxRules);
    }
  };
  return {.parse = add, .is_list = true};
}

Accel accel_named(SettingText in) {
  constexpr std::array<std::string_view, 3> kNames = {"auto", "kvm", "emulated"};
  const auto* found = std::ranges::find(kNames, base::fold(in.text));
  if (found == kNames.end()) {
    in.reject("auto, kvm or emulated");
  }
  return static_cast<Accel>(found - kNames.begin());
}

std::uint64_t memory_of_vms(SettingText in) { return whole_number(in, 256, 1U << 26) * kMiB; }

std::optional<std::chrono::seconds> seconds_or_never(SettingText in) {
  const std::chrono::seconds time(whole_number(in, 0, kMaxSeconds));
  return time.count() == 0 ? std::nullopt : std::optional(time);
}

/// A host with one port or none, in any spelling that a rule may have. Empty for anything else.
Destination one_host(std::string_view text) try {
  const auto rule = gateway::Rule::parse(text);
  const auto ports = rule.ports.value_or(gateway::Rule::Ports());
  const bool is_name = rule.kind == gateway::Rule::Kind::kName;
  const bool is_address = rule.kind == gateway::Rule::Kind::kRange && rule.prefix_bits == 128;
  if (ports.first != ports.last || !(is_name || is_address)) {
    return {};
  }
  return {is_name ? rule.name : rule.address.text(), ports.first};
} catch (const base::Error&) {
  return {};
}

SettingParser added_hosts(gateway::HostRules& rules) {
  const auto add = [&rules](SettingText in) {
    const std::size_t equals = in.text.find('=');
    const auto name = canonical_host(in.text.substr(0, equals));
    const Destination target = one_host(in.text.substr(equals + 1));
    const auto address = Address::parse(target.host);
    if (!name || Address::parse(*name) || !address || target.port != 0) {
      in.reject("NAME=IP, such as db.example.org=127.0.0.1");
    }
    if (rules.added_hosts.try_emplace(*name, *address).first->second != *address) {
      base::fail(ErrorKind::kInvalid, "{} gives {} two addresses", in.key, *name);
    }
  };
  return {.parse = add, .is_list = true};
}

std::string dns_server(SettingText in) {
  Destination server = one_host(in.text);
  if (!Address::parse(server.host) || in.text.contains("://")) {
    in.reject("an IP address and a port, such as 127.0.0.1:53");
  }
  server.port = server.port == 0 ? 53 : server.port;
  return server.text();
}

std::string domain_of_previews(SettingText in) {
  // People copy it from their wildcard certificate or DNS record.
  const Destination domain = one_host(in.text.substr(in.text.starts_with("*.") ? 2 : 0));
  if (domain.host.empty() || Address::parse(domain.host) ||
      (domain.port != 0 && domain.port != 443)) {
    in.reject("a name with no port, such as preview.example.org");
  }
  return domain.host;
}

std::string web_origin(SettingText in) {
  std::string origin = base::fold(in.text.substr(0, in.text.find_last_not_of('/') + 1));
  if (!origin.contains("://") || std::ranges::count(origin, '/') != 2) {
    in.reject("SCHEME://HOST[:PORT], such as https://app.example.org");
  }
  return origin;
}

std::chrono::seconds lease_time(SettingText in) try {
  return std::chrono::seconds(whole_number(in, 2, UINT16_MAX));
} catch (const base::Error&) {
  base::fail(ErrorKind::kInvalid, "{} must be from 2 to {}", in.key, UINT16_MAX);
}

ServerUrl server_url(SettingText in) { return ServerUrl::parse(in.text, in.key); }

/// A word that can stand in a header or a path with no escapes.
std::string plain_word(SettingText in) {
  std::string word = base::fold(in.text);
  if (word.size() > HOST_NAME_MAX ||
      word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") != word.npos) {
    base::fail(ErrorKind::kInvalid,
               "{} must be up to {} letters, digits, dots, hyphens and underscores", in.key,
               HOST_NAME_MAX);
  }
  return word;
}

SettingTable joined(SettingTable rows, const SettingTable& more) {
  rows.insert(rows.end(), more.begin(), more.end());
  return rows;
}

SettingTable host_settings(Config& config) {
  return {
      {"listen", "IP address and port of the API ({}); port 0 picks a free one",
       any_text(config.listen)},
      {"state-dir", "Folder for the key, the log and sandboxes' disks (~/.local/state/mayfly)",
       file_path(config.state_dir), "MAYFLY_STATE_DIR"},
      {"accel", "kvm, emulated, or auto: kvm where the hardware has it ({})",
       parsed(config.accel, accel_named, "auto")},
      {"memory-mib",
       "Memory that VMs may really use; near it they pause or wait (most of the host's)",
       parsed(config.memory_bytes, memory_of_vms)},
      {"pool", "VMs kept ready, per template and hot snapshot; 0 for none ({})",
       number(config.pool, 0, 64)},
      {"stored-mib", "Size of all snapshots, templates and paused sandboxes together ({})",
       number(config.stored_bytes, 0, kMaxCount, kMiB)},
      {"cache-mib", "Size at which unused kernels, images and bakes leave the cache ({})",
       number(config.cache_bytes, 0, kMaxCount, kMiB)},
      {"idle-timeout-seconds",
       "Stop after this long with no connection or busy sandbox; 0 for never (0)",
       parsed(config.idle_timeout, seconds_or_never)},
      {"idle-pause-seconds", "Pause a sandbox that states no ttl once it is idle this long ({})",
       number(config.idle_pause, 1, 24 * 3600)},
      {"timeout-seconds", "Time limit of a call that states none ({})",
       number(config.limits.timeout, 1, kMaxSeconds)},
      {"max-timeout-seconds", "Longest time limit that a call may state ({})",
       number(config.limits.max_timeout, 1, kMaxSeconds)},
      {"max-output-bytes", "How much of each output stream a JSON reply keeps ({})",
       number(config.limits.output_bytes, 0, kMaxOutputBytes)},
      {"max-request-bytes", "Largest JSON request ({})",
       number(config.limits.request_bytes, kKiB, kGiB)},
      {"queue-seconds", "How long a VM may wait for room on a full host ({})",
       number(config.queue_limit, 0, 3600)},
      {"tenant-sandboxes", "Most running sandboxes of one tenant ({})",
       number(config.allowance.sandboxes, 0, kMaxCount)},
      {"tenant-memory-mib", "Sum of the memory_mb of one tenant's running VMs (no limit)",
       number(config.allowance.memory_bytes, 0, kMaxCount, kMiB)},
      {"tenant-stored-mib", "Size of one tenant's snapshots and paused sandboxes ({})",
       number(config.allowance.stored_bytes, 0, kMaxCount, kMiB)},
      {"tenant-requests-per-second", "Rate of one tenant's requests ({})",
       number(config.allowance.requests_per_second, 1, kMaxCount)},
      {"tls-certificate", "PEM file with the certificate chain; turns TLS on",
       file_path(config.tls_certificate)},
      {"tls-key", "PEM file with the certificate's private key", file_path(config.tls_key)},
      {"audit-file-kib", "Size at which the audit log goes on in a new file ({})",
       number(config.audit_rotation.file_bytes, 1, 1U << 20, kKiB)},
      {"audit-files", "How many of those files are kept; 0 for all ({})",
       number(config.audit_rotation.kept_files, 0, 1U << 20)},
      {"dangerously-skip-jail", "true to run VMMs in no namespaces, held by seccomp alone ({})",
       boolean(config.dangerously_skip_jail)},
  };
}

SettingTable network_settings(Config& config) {
  return {
      {"allow", "Rule for sandboxes created with no policy, such as api.example.com:443",
       rule_list(config.default_policy.allow)},
      {"block", "Rule that no tenant's policy can override, such as *.example.org",
       rule_list(config.gateway.host_rules.block)},
      {"add-host", "NAME=IP: a name that the gateway resolves itself, and a rule may allow",
       added_hosts(config.gateway.host_rules)},
      {"dns", "IP:PORT of the DNS server that the gateway asks (the host's)",
       parsed(config.dns, dns_server)},
      {"egress-ca-file", "PEM file with the CAs that vouch for a secret's hosts (the host's)",
       file_path(config.egress_ca_file)},
      {"egress-connections", "Most connections that one sandbox may have open ({})",
       number(config.gateway.limits.connections, 1, 1U << 16)},
      {"egress-connections-per-second", "Rate of one sandbox's new connections ({})",
       number(config.gateway.limits.connections_per_second, 1, 1U << 20)},
      {"egress-sent-mib", "How much one sandbox may send in all its life ({})",
       number(config.gateway.limits.sent_bytes, 1, kMaxCount, kMiB)},
      {"preview-domain", "Domain of preview URLs (none: each preview has a loopback port)",
       parsed(config.preview_domain, domain_of_previews)},
      {"preview-all-ports", "true to serve previews of ports that were not opened ({})",
       boolean(config.preview_all_ports)},
      {"mcp-origin", "Origin that may send MCP requests, such as https://app.example.org",
       list_of(config.mcp_origins, web_origin)},
  };
}

}  // namespace

SettingTable fleet_settings(FleetConfig& fleet) {
  return {
      {"etcd", "URL of an etcd member; makes this agent one of a fleet",
       list_of(fleet.etcd, server_url)},
      {"s3", "URL of the fleet's bucket, such as https://s3.example.org/mayfly",
       parsed(fleet.s3, server_url)},
      {"s3-region", "Region that its requests are signed for ({})",
       parsed(fleet.s3_region, plain_word, fleet.s3_region)},
      {"advertise", "URL at which the other agents reach this one (that of --listen)",
       parsed(fleet.advertise, server_url)},
      {"host-name", "This host's name in the fleet (the machine's)",
       parsed(fleet.host_name, plain_word)},
      {"host-lease-seconds", "How long a silent host takes to count as gone ({})",
       parsed(fleet.lease, lease_time, std::to_string(fleet.lease.count()))},
      {"fleet-ca-file", "PEM file with the CAs that vouch for etcd, S3 and peers (the host's)",
       file_path(fleet.ca_file)},
      {"etcd-certificate", "PEM file with a client certificate and its key, for etcd",
       file_path(fleet.etcd_certificate)},
  };
}

SettingTable fleet_secrets(FleetConfig& fleet) {
  return {
      {"MAYFLY_FLEET_KEY", "", any_text(fleet.key)},
      {"AWS_ACCESS_KEY_ID", "", any_text(fleet.credentials.access_key)},
      {"AWS_SECRET_ACCESS_KEY", "", any_text(fleet.credentials.secret_key)},
      {"AWS_SESSION_TOKEN", "", any_text(fleet.credentials.session_token)},
      {"MAYFLY_ETCD_USER", "", any_text(fleet.etcd_login.user)},
      {"MAYFLY_ETCD_PASSWORD", "", any_text(fleet.etcd_login.password)},
  };
}

SettingTable agent_settings(Config& config) {
  return joined(host_settings(config), network_settings(config));
}

const SettingTable& all_settings() {
  static Config config;
  static FleetConfig fleet;
  static const SettingTable kAll = joined(agent_settings(config), fleet_settings(fleet));
  return kAll;
}

void SettingText::reject(std::string_view expected) const {
  base::fail(ErrorKind::kInvalid, "{} must be {}, not \"{}\"", key, expected,
             base::printable(text));
}

void apply_settings(const SettingTable& table, const Settings& settings,
                    const std::string& prefix) {
  for (const Setting& setting : table) {
    const auto given = settings.find(prefix + setting.key);
    if (given == settings.end()) {
      continue;
    }
    const auto& [key, text] = *given;
    if (setting.parser.is_list) {
      for (const auto line : std::views::split(text, '\n')) {
        if (const auto item = base::trim({line.begin(), line.end()}); !item.empty()) {
          setting.parser.parse({key, item});
        }
      }
    } else {
      setting.parser.parse({key, base::trim(text)});
    }
  }
}

}  // namespace mayfly::agent
