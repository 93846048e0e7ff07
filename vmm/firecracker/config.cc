#include "vmm/firecracker/config.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "vmm/config.h"
#include "vmm/firecracker/fields.h"
#include "vmm/x86/layout.h"

namespace mayfly::vmm::firecracker {
namespace {

using base::Value;
using devices::virtio::MacAddress;

/// Firecracker's, so that a guest that counts on them behaves the same here.
constexpr std::string_view kDefaultBootArgs =
    "reboot=k panic=1 nomodule 8250.nr_uarts=0 i8042.noaux i8042.nomux i8042.dumbkbd "
    "swiotlb=noforce";

MacAddress read_mac(const Value& field) {
  const std::string_view text = base::trim(field.string());
  MacAddress mac{};
  bool valid = text.size() == 3 * mac.size() - 1;
  for (std::size_t i = 0; valid && i < mac.size(); ++i) {
    const char* digits = &text[3 * i];
    valid = std::from_chars(digits, digits + 2, mac[i], 16).ptr == digits + 2 &&
            (i == 0 || digits[-1] == ':');
  }
  if (!valid) {
    field.reject("must be a MAC address, such as 06:00:ac:10:00:02");
  }
  return mac;
}

void check_room(const Config& config, const Value& body) {
  if (config.device_count() > x86::kMaxVirtioDevices) {
    body.reject(
        fmt::format("adds a device too many: a VM has room for {}", x86::kMaxVirtioDevices));
  }
}

/// Replaces the device that has the same id, where it is, or else adds one.
template <typename Device>
void put(std::vector<Device>& devices, Device device, std::string Device::* id) {
  const auto old = std::ranges::find(devices, device.*id, id);
  (old == devices.end() ? devices.emplace_back() : *old) = std::move(device);
}

/// Over the API a repeated id is an update. In a file it is a slip that would lose a device.
std::vector<Value> read_devices(const Value& document, std::string_view key, std::string_view id) {
  std::vector<Value> devices = read_list(document, key);
  std::set<std::string> seen;
  for (const Value& device : devices) {
    if (!seen.insert(read_id(device[id])).second) {
      device[id].reject("is used twice");
    }
  }
  return devices;
}

/// Where the word "--" starts, after which the kernel leaves the rest to init.
std::size_t end_of_kernel_arguments(std::string_view line) {
  bool quoted = false;
  for (std::size_t at = 0; at < line.size(); ++at) {
    quoted ^= line[at] == '"';
    if (!quoted && (at == 0 || line[at - 1] == ' ') && base::trim(line.substr(at, 3)) == "--" &&
        line[at] == '-') {
      return at;
    }
  }
  return line.size();
}

}  // namespace

std::size_t Config::device_count() const {
  return drives.size() + network_interfaces.size() + (vsock ? 1 : 0) + (entropy ? 1 : 0);
}

void put_machine(Config& config, const Value& body) {
  config.machine.reset();
  patch_machine(config, body);
  for (const char* required : {"vcpu_count", "mem_size_mib"}) {
    std::ignore = body[required];
  }
}

void patch_machine(Config& config, const Value& body) {
  body.allow_only(
      {"vcpu_count", "mem_size_mib", "track_dirty_pages", "smt", "cpu_template", "huge_pages"});
  require_off(body, {"smt", "cpu_template", "huge_pages"});
  MachineConfig machine = config.machine.value_or(MachineConfig{});
  if (const auto count = body.find("vcpu_count")) {
    machine.vcpu_count = count->integer<std::uint32_t>(1, kMaxVcpus);
  }
  if (const auto size = body.find("mem_size_mib")) {
    machine.mem_size_mib = size->integer(kMinMemory / base::kMiB, kMaxMemory / base::kMiB);
  }
  if (const auto track = body.find("track_dirty_pages")) {
    machine.track_dirty_pages = track->boolean();
  }
  config.machine = machine;
}

void put_boot_source(Config& config, const Value& body) {
  body.allow_only({"kernel_image_path", "initrd_path", "boot_args"});
  BootSource source{.kernel_image_path = read_path(body["kernel_image_path"])};
  if (const auto initrd = body.find("initrd_path"); initrd && !initrd->string().empty()) {
    source.initrd_path = read_path(*initrd);
  }
  if (const auto arguments = body.find("boot_args")) {
    source.boot_args = base::trim(arguments->string());
    if (std::ranges::any_of(*source.boot_args, [](unsigned char letter) { return letter < ' '; })) {
      arguments->reject("must be one line, with no control character");
    }
  }
  config.boot_source = std::move(source);
}

void put_drive(Config& config, const Value& body) {
  body.allow_only({"drive_id", "path_on_host", "is_root_device", "is_read_only", "partuuid",
                   "cache_type", "io_engine", "rate_limiter", "socket"});
  require_off(body, {"socket"});
  require_no_rate_limit(body, {"rate_limiter"});
  // Every drive honours flushes and is asynchronous, which keeps the promise of each choice.
  if (const auto cache = body.find("cache_type")) {
    read_word(*cache, {"Unsafe", "Writeback"});
  }
  if (const auto engine = body.find("io_engine")) {
    read_word(*engine, {"Sync", "Async"});
  }
  Drive drive{.drive_id = read_id(body["drive_id"]),
              .path_on_host = read_path(body["path_on_host"]),
              .is_root_device = body["is_root_device"].boolean(),
              .is_read_only = read_flag(body, "is_read_only")};
  if (const auto partuuid = body.find("partuuid"); partuuid && !partuuid->string().empty()) {
    drive.partuuid = read_id(*partuuid);
  }
  for (const Drive& other : config.drives) {
    if (drive.is_root_device && other.is_root_device && other.drive_id != drive.drive_id) {
      body["is_root_device"].reject(fmt::format("is true for \"{}\" already", other.drive_id));
    }
  }
  put(config.drives, std::move(drive), &Drive::drive_id);
  if (const auto root = std::ranges::find(config.drives, true, &Drive::is_root_device);
      root != config.drives.end()) {
    std::rotate(config.drives.begin(), root, root + 1);
  }
  check_room(config, body);
}

void put_network_interface(Config& config, const Value& body) {
  body.allow_only(
      {"iface_id", "host_dev_name", "guest_mac", "mtu", "rx_rate_limiter", "tx_rate_limiter"});
  require_off(body, {"mtu"});
  require_no_rate_limit(body, {"rx_rate_limiter", "tx_rate_limiter"});
  NetworkInterface interface{.iface_id = read_id(body["iface_id"]),
                             .host_dev_name = read_tap_name(body["host_dev_name"])};
  if (const auto mac = body.find("guest_mac")) {
    interface.guest_mac = read_mac(*mac);
  }
  for (const NetworkInterface& other : config.network_interfaces) {
    const bool same_tap = other.host_dev_name == interface.host_dev_name;
    const bool same_mac = other.guest_mac && other.guest_mac == interface.guest_mac;
    if (other.iface_id != interface.iface_id && (same_tap || same_mac)) {
      body[same_tap ? "host_dev_name" : "guest_mac"].reject(
          fmt::format("is in use by \"{}\"", other.iface_id));
    }
  }
  put(config.network_interfaces, std::move(interface), &NetworkInterface::iface_id);
  check_room(config, body);
}

void put_vsock(Config& config, const Value& body) {
  // vsock_id is a label that means nothing to Firecracker either. The highest CID means "any".
  body.allow_only({"guest_cid", "uds_path", "vsock_id"});
  config.vsock = Vsock{.guest_cid = body["guest_cid"].integer<std::uint32_t>(3, UINT32_MAX - 1),
                       .uds_path = read_path(body["uds_path"])};
  check_room(config, body);
}

void put_entropy(Config& config, const Value& body) {
  body.allow_only({"rate_limiter"});
  require_no_rate_limit(body, {"rate_limiter"});
  config.entropy = true;
  check_room(config, body);
}

std::string kernel_command_line(const Config& config) {
  const std::string given = config.boot_source->boot_args.value_or(std::string(kDefaultBootArgs));
  std::string ours = "pci=off";
  if (!config.drives.empty() && config.drives.front().is_root_device) {
    const Drive& root = config.drives.front();
    ours += fmt::format(" root={} {}", root.partuuid ? "PARTUUID=" + *root.partuuid : "/dev/vda",
                        root.is_read_only ? "ro" : "rw");
  }
  const std::size_t end = end_of_kernel_arguments(given);
  return std::string(base::trim(
      fmt::format("{} {} {}", base::trim(given.substr(0, end)), ours, given.substr(end))));
}

std::optional<Level> level_named(std::string_view name) {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"off", "error", "warning", "info", "debug", "trace"});
  const std::string folded = base::fold(name);
  const auto* found = std::ranges::find(kNames, folded == "warn" ? "warning" : folded);
  return found == kNames.end() ? std::nullopt : std::optional(Level(found - kNames.begin()));
}

LoggerConfig read_logger(const Value& body) {
  body.allow_only({"log_path", "level", "show_level", "show_log_origin", "module"});
  require_off(body, {"module"});
  LoggerConfig logger{.log_path = body.find("log_path").transform(read_path),
                      .show_level = body.find("show_level").transform(&Value::boolean),
                      .show_log_origin = body.find("show_log_origin").transform(&Value::boolean)};
  if (const auto level = body.find("level")) {
    logger.level = level_named(level->string());
    if (!logger.level) {
      level->reject("must be Off, Error, Warning, Info, Debug or Trace");
    }
  }
  return logger;
}

MetricsConfig read_metrics(const Value& body) {
  body.allow_only({"metrics_path", "emit_id", "properties"});
  MetricsConfig metrics{.metrics_path = read_path(body["metrics_path"]),
                        .emit_id = read_flag(body, "emit_id")};
  if (const auto properties = body.find("properties")) {
    for (const auto& [name, value] : properties->members()) {
      metrics.properties[name] = value.string();
    }
  }
  return metrics;
}

ConfigFile read_config_file(const Value& document) {
  document.allow_only({"boot-source", "machine-config", "drives", "network-interfaces", "vsock",
                       "entropy", "logger", "metrics", "balloon", "cpu-config", "memory-hotplug",
                       "mmds-config", "pmem"});
  require_off(document, {"balloon", "cpu-config", "memory-hotplug", "mmds-config", "pmem"});
  Config config;
  put_boot_source(config, document["boot-source"]);
  if (const auto machine = document.find("machine-config")) {
    put_machine(config, *machine);
  }
  for (const Value& drive : read_devices(document, "drives", "drive_id")) {
    put_drive(config, drive);
  }
  for (const Value& interface : read_devices(document, "network-interfaces", "iface_id")) {
    put_network_interface(config, interface);
  }
  if (const auto vsock = document.find("vsock")) {
    put_vsock(config, *vsock);
  }
  if (const auto entropy = document.find("entropy")) {
    put_entropy(config, *entropy);
  }
  return {.config = std::move(config),
          .logger = document.find("logger").transform(read_logger),
          .metrics = document.find("metrics").transform(read_metrics)};
}

}  // namespace mayfly::vmm::firecracker
