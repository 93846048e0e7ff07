// Firecracker's description of a VM, and the rules that it must keep. Nothing here opens a file.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "devices/virtio/net.h"

namespace mayfly::vmm::firecracker {

struct MachineConfig {
  std::uint32_t vcpu_count = 1;
  std::uint64_t mem_size_mib = 128;
  bool track_dirty_pages = false;
};

struct BootSource {
  std::string kernel_image_path;
  std::optional<std::string> initrd_path;
  std::optional<std::string> boot_args;

  bool operator==(const BootSource&) const = default;
};

struct Drive {
  std::string drive_id;
  std::string path_on_host;
  bool is_root_device = false;
  bool is_read_only = false;
  std::optional<std::string> partuuid;

  bool operator==(const Drive&) const = default;
};

struct NetworkInterface {
  std::string iface_id;
  std::string host_dev_name;
  std::optional<devices::virtio::MacAddress> guest_mac;
};

struct Vsock {
  std::uint32_t guest_cid = 0;
  std::string uds_path;
};

struct Config {
  std::optional<MachineConfig> machine;
  std::optional<BootSource> boot_source;
  /// The root drive is first, which makes it /dev/vda.
  std::vector<Drive> drives;
  std::vector<NetworkInterface> network_interfaces;
  std::optional<Vsock> vsock;
  bool entropy = false;

  std::size_t device_count() const;
  bool empty() const { return !machine && !boot_source && device_count() == 0; }
};

// Each of these changes one part of `config`, as `body` says. One that throws may have changed it.
void put_machine(Config& config, const base::Value& body);
void patch_machine(Config& config, const base::Value& body);
void put_boot_source(Config& config, const base::Value& body);
void put_drive(Config& config, const base::Value& body);
void put_network_interface(Config& config, const base::Value& body);
void put_vsock(Config& config, const base::Value& body);
void put_entropy(Config& config, const base::Value& body);

/// The boot arguments, with what names the root drive. Needs a boot source.
std::string kernel_command_line(const Config& config);

enum class Level : std::uint8_t { kOff, kError, kWarning, kInfo, kDebug, kTrace };

/// What is left out stays as it was.
struct LoggerConfig {
  std::optional<std::string> log_path;
  std::optional<Level> level;
  std::optional<bool> show_level;
  std::optional<bool> show_log_origin;

  bool operator==(const LoggerConfig&) const = default;
};

struct MetricsConfig {
  std::string metrics_path;
  bool emit_id = false;
  std::map<std::string, std::string> properties;
};

std::optional<Level> level_named(std::string_view name);
LoggerConfig read_logger(const base::Value& body);
MetricsConfig read_metrics(const base::Value& body);

struct ConfigFile {
  Config config;
  std::optional<LoggerConfig> logger;
  std::optional<MetricsConfig> metrics;
};

ConfigFile read_config_file(const base::Value& document);

}  // namespace mayfly::vmm::firecracker
