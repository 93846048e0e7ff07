#include "vmm/firecracker/documents.h"

#include <array>
#include <chrono>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/version.h"
#include "snapshot/layer.h"
#include "vmm/firecracker/fields.h"

namespace mayfly::vmm::firecracker {
namespace {

using base::Json;
using base::to_json_text;

/// The release of Firecracker whose API this is. Clients choose their requests by it.
constexpr std::string_view kApiVersion = "1.16.0";

constexpr unsigned kNoteVersion = 1;

Json or_null(const std::optional<std::string>& text) { return text ? Json(*text) : Json(); }

std::string text_of(const devices::virtio::MacAddress& mac) {
  return fmt::format("{:02x}:{:02x}:{:02x}:{:02x}:{:02x}:{:02x}", mac[0], mac[1], mac[2], mac[3],
                     mac[4], mac[5]);
}

Json json_of(const MachineConfig& machine) {
  return {{"vcpu_count", machine.vcpu_count},
          {"mem_size_mib", machine.mem_size_mib},
          {"track_dirty_pages", machine.track_dirty_pages},
          {"smt", false},
          {"huge_pages", "None"}};
}

Json json_of(const Config& config) {
  Json json = {{"machine-config", json_of(config.machine.value_or(MachineConfig{}))},
               {"boot-source", nullptr},
               {"drives", Json::array()},
               {"network-interfaces", Json::array()},
               {"vsock", nullptr},
               {"entropy", config.entropy ? Json::object() : Json()}};
  if (const auto& source = config.boot_source) {
    json["boot-source"] = {{"kernel_image_path", source->kernel_image_path},
                           {"initrd_path", or_null(source->initrd_path)},
                           {"boot_args", or_null(source->boot_args)}};
  }
  for (const Drive& drive : config.drives) {
    json["drives"].push_back({{"drive_id", drive.drive_id},
                              {"path_on_host", drive.path_on_host},
                              {"is_root_device", drive.is_root_device},
                              {"is_read_only", drive.is_read_only},
                              {"partuuid", or_null(drive.partuuid)},
                              {"cache_type", "Writeback"},
                              {"io_engine", "Async"}});
  }
  for (const auto& [id, tap, mac] : config.network_interfaces) {
    json["network-interfaces"].push_back(
        {{"iface_id", id}, {"host_dev_name", tap}, {"guest_mac", or_null(mac.transform(text_of))}});
  }
  if (const auto& vsock = config.vsock) {
    json["vsock"] = {{"guest_cid", vsock->guest_cid}, {"uds_path", vsock->uds_path}};
  }
  return json;
}

}  // namespace

std::string describe_fault(std::string_view message) {
  return to_json_text({{"fault_message", message}});
}

std::string describe_instance(std::string_view id, State state) {
  static constexpr std::array kStates = {"Not started", "Running", "Paused"};
  return to_json_text({{"app_name", "mayfly-vmm"},
                       {"id", id},
                       {"state", kStates[std::to_underlying(state)]},
                       {"vmm_version", base::version()}});
}

std::string describe_version() { return to_json_text({{"firecracker_version", kApiVersion}}); }

std::string describe_machine(const Config& config) {
  return to_json_text(json_of(config.machine.value_or(MachineConfig{})));
}

std::string describe_config(const Config& config) { return to_json_text(json_of(config)); }

std::string describe_metrics(const MetricsConfig& config, std::string_view id,
                             const std::map<std::string, std::uint64_t>& counts) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  Json json = {{"utc_timestamp_ms", now / std::chrono::milliseconds(1)}};
  if (config.emit_id) {
    json["id"] = id;
  }
  if (!config.properties.empty()) {
    json["properties"] = config.properties;
  }
  for (const auto& [name, count] : counts) {
    const std::size_t dot = name.find('.');
    json[name.substr(0, dot)][name.substr(dot + 1)] = count;
  }
  return to_json_text(json);
}

std::string write_note(const SnapshotNote& note) {
  // CBOR keeps a path that is not UTF-8 as it is.
  return base::to_cbor({{"version", kNoteVersion},
                        {"config", json_of(note.config)},
                        {"memory_paths", note.memory_paths}});
}

SnapshotNote read_note(std::string_view bytes) {
  if (bytes.empty()) {
    base::fail(base::ErrorKind::kInvalid,
               "it was not made through this API, so it names no drives. Run it with --restore");
  }
  const auto document = base::Value::parse_cbor(bytes, "the snapshot's config");
  if (document["version"].integer<unsigned>() != kNoteVersion) {
    base::fail(base::ErrorKind::kCorrupt, "the snapshot's config is from a newer release");
  }
  SnapshotNote note{.config = read_config_file(document["config"]).config};
  for (const base::Value& path : document["memory_paths"].items()) {
    note.memory_paths.push_back(read_path(path));
  }
  if (note.memory_paths.empty() || note.memory_paths.size() > snapshot::kMaxLayers) {
    document["memory_paths"].reject(fmt::format("must name 1 to {} files", snapshot::kMaxLayers));
  }
  return note;
}

}  // namespace mayfly::vmm::firecracker
