// The agent's configuration, with its defaults. settings.h ties each field to a flag and a key.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "agent/gateway/options.h"
#include "agent/store/audit/writer.h"
#include "agent/store/folders.h"
#include "base/units.h"

namespace mayfly::agent {

enum class Accel : std::uint8_t { kAuto, kKvm, kEmulated };

inline constexpr const char* kEmulatedWarning =
    "VMs run in an emulated host, which is slow and for development, not for hostile production "
    "traffic";

inline constexpr std::size_t kMaxOutputBytes = 16 * base::kMiB;

struct Limits {
  std::chrono::seconds timeout{25};
  std::chrono::seconds max_timeout{3600};
  std::size_t output_bytes = base::kMiB;
  std::size_t request_bytes = 16 * base::kMiB;
};

/// What one tenant may use at once.
struct Allowance {
  /// Those that run or are starting. Paused and failed ones do not count.
  std::uint64_t sandboxes = 256;
  /// Of its running VMs.
  std::uint64_t memory_bytes = UINT64_MAX;
  /// Of its snapshots and paused sandboxes, without what they share with templates.
  std::uint64_t stored_bytes = 64 * base::kGiB;
  std::uint64_t requests_per_second = 1000;
};

struct Config {
  std::string listen = "127.0.0.1:7070";
  Path state_dir;
  Accel accel = Accel::kAuto;
  /// What the host may hold for all VMs together. Without it, most of the host's.
  std::optional<std::uint64_t> memory_bytes;
  /// Without it, the agent runs until it is stopped.
  std::optional<std::chrono::seconds> idle_timeout;
  /// After which an idle sandbox with no ttl is paused, and a VM that has lost its agent saves
  /// itself.
  std::chrono::seconds idle_pause{300};
  /// How long a VM may wait for room on a full host.
  std::chrono::seconds queue_limit{20};
  /// How many VMs wait, restored, for each template and hot snapshot.
  std::size_t pool = 1;
  /// Of all tenants' layers and the templates under them, in the state folder.
  std::uint64_t stored_bytes = 256 * base::kGiB;
  /// Of kernels, images and baked templates.
  std::uint64_t cache_bytes = 16 * base::kGiB;
  Limits limits;
  Allowance allowance;
  /// For the tenants that differ.
  std::map<std::string, Allowance> allowances;
  /// Both or neither.
  Path tls_certificate;
  Path tls_key;
  audit::Rotation audit_rotation;
  bool dangerously_skip_jail = false;

  /// For sandboxes that are created with no policy.
  gateway::Policy default_policy;
  gateway::Options gateway;
  /// IP:PORT. Without it, the host's resolvers.
  std::string dns;
  /// PEM: whom the gateway trusts when it verifies a secret's host. Without it, whom the host does.
  Path egress_ca_file;
  /// Without it, each preview has a loopback port of its own.
  std::string preview_domain;
  bool preview_all_ports = false;

  /// The pages, as SCHEME://HOST[:PORT], from which a browser may use MCP.
  std::vector<std::string> mcp_origins;
  /// The file's tables [servers.NAME], as JSON.
  std::string servers = "{}";

  const Allowance& allowance_of(const std::string& tenant) const;
};

/// Values as text, by key. What the file's table [tenants.NAME] sets has the key "NAME.tenant-...".
using Settings = std::map<std::string, std::string>;

/// Throws kInvalid for a file that is not TOML, and for a key that is not a setting.
Settings read_config_file(const Path& file);

/// What the default config file and the environment set.
Settings local_settings();

/// Throws kInvalid, naming the key, for a value that makes no sense.
Config make_config(const Settings& settings);
inline Config local_config() { return make_config(local_settings()); }

}  // namespace mayfly::agent
