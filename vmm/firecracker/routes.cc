#include "vmm/firecracker/routes.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "vmm/firecracker/fields.h"

namespace mayfly::vmm::firecracker {
namespace {

using base::ErrorKind;
using base::fail;
using base::Value;

enum When : std::uint8_t { kAlways, kBeforeStart, kAfterStart };

void check_time(When when, const Status& status, std::string_view what) {
  const bool started = status.state != State::kNotStarted;
  if (when == (started ? kBeforeStart : kAfterStart)) {
    // Clients look for these words of Firecracker's.
    fail(ErrorKind::kConflict, "{} is not supported {} starting the microVM", what,
         started ? "after" : "before");
  }
}

template <void (*change)(Config&, const Value&)>
Command configure(const Value& body, const Status& status) {
  Config config = status.config;
  change(config, body);
  return config;
}

Command put_logger(const Value& body, const Status&) { return read_logger(body); }
Command put_metrics(const Value& body, const Status&) { return read_metrics(body); }

Command put_action(const Value& body, const Status& status) {
  body.allow_only({"action_type"});
  const Value type = body["action_type"];
  const auto action = read_word(type, {"InstanceStart", "FlushMetrics", "SendCtrlAltDel"});
  if (action == "SendCtrlAltDel") {
    type.reject("cannot be SendCtrlAltDel: the VM has no keyboard. Have the guest power off");
  }
  if (action == "FlushMetrics") {
    check_time(kAfterStart, status, action);
    return FlushMetrics{};
  }
  check_time(kBeforeStart, status, action);
  if (!status.config.boot_source) {
    fail(ErrorKind::kConflict, "cannot start a VM that has no kernel. PUT /boot-source first");
  }
  return Start{};
}

Command patch_vm(const Value& body, const Status&) {
  body.allow_only({"state"});
  return read_word(body["state"], {"Paused", "Resumed"}) == "Paused" ? Command(Pause{}) : Resume{};
}

template <typename Device>
std::size_t index_of(const std::vector<Device>& devices, std::string Device::* id,
                     const Value& field) {
  const auto found = std::ranges::find(devices, field.string(), id);
  if (found == devices.end()) {
    field.reject("names no device of this VM");
  }
  return found - devices.begin();
}

Command patch_drive(const Value& body, const Status& status) {
  body.allow_only({"drive_id", "path_on_host", "rate_limiter"});
  require_no_rate_limit(body, {"rate_limiter"});
  const std::size_t index = index_of(status.config.drives, &Drive::drive_id, body["drive_id"]);
  if (body.find("rate_limiter") && !body.find("path_on_host")) {
    return Answer{};
  }
  return ReplaceDrive{.index = index, .path_on_host = read_path(body["path_on_host"])};
}

Command patch_network_interface(const Value& body, const Status& status) {
  body.allow_only({"iface_id", "rx_rate_limiter", "tx_rate_limiter"});
  require_no_rate_limit(body, {"rx_rate_limiter", "tx_rate_limiter"});
  index_of(status.config.network_interfaces, &NetworkInterface::iface_id, body["iface_id"]);
  return Answer{};
}

Command create_snapshot(const Value& body, const Status& status) {
  body.allow_only({"snapshot_path", "mem_file_path", "snapshot_type"});
  const auto type = body.find("snapshot_type");
  CreateSnapshot create{.snapshot_path = read_path(body["snapshot_path"]),
                        .mem_file_path = read_path(body["mem_file_path"]),
                        .diff = type && read_word(*type, {"Full", "Diff"}) == "Diff"};
  if (status.state != State::kPaused) {
    fail(ErrorKind::kConflict, "cannot save a running VM. PATCH /vm to Paused first");
  }
  return create;
}

std::string read_memory_path(const Value& body) {
  const auto backend = body.find("mem_backend");
  if (backend.has_value() == body.find("mem_file_path").has_value()) {
    body.reject(R"(must have either "mem_backend" or "mem_file_path")");
  }
  if (!backend) {
    return read_path(body["mem_file_path"]);
  }
  backend->allow_only({"backend_type", "backend_path"});
  read_word((*backend)["backend_type"], {"File"});
  return read_path((*backend)["backend_path"]);
}

Command load_snapshot(const Value& body, const Status& status) {
  body.allow_only({"snapshot_path", "mem_backend", "mem_file_path", "track_dirty_pages",
                   "enable_diff_snapshots", "resume_vm", "network_overrides", "vsock_override",
                   "clock_realtime", "huge_pages"});
  require_off(body, {"clock_realtime"});
  if (const auto huge_pages = body.find("huge_pages")) {
    read_word(*huge_pages, {"Snapshot", "None"});
  }
  const bool track_by_old_name = read_flag(body, "enable_diff_snapshots");
  LoadSnapshot load{.snapshot_path = read_path(body["snapshot_path"]),
                    .mem_file_path = read_memory_path(body),
                    .track_dirty_pages = read_flag(body, "track_dirty_pages") || track_by_old_name,
                    .resume_vm = read_flag(body, "resume_vm")};
  for (const Value& item : read_list(body, "network_overrides")) {
    item.allow_only({"iface_id", "host_dev_name"});
    load.network_overrides[read_id(item["iface_id"])] = read_tap_name(item["host_dev_name"]);
  }
  if (const auto vsock = body.find("vsock_override")) {
    vsock->allow_only({"uds_path"});
    load.vsock_override = read_path((*vsock)["uds_path"]);
  }
  if (!status.config.empty()) {
    fail(ErrorKind::kConflict,
         "cannot load a snapshot after configuring a VM to boot. Use a fresh mayfly-vmm");
  }
  return load;
}

struct Route {
  std::string_view method;
  std::string_view path;
  When when;
  Command (*interpret)(const Value& body, const Status& status);
  /// If there is one, the path goes on with this field's value.
  std::string_view id_field;
};

constexpr auto kRoutes = std::to_array<Route>({
    {"PUT", "/machine-config", kBeforeStart, configure<put_machine>},
    {"PATCH", "/machine-config", kBeforeStart, configure<patch_machine>},
    {"PUT", "/boot-source", kBeforeStart, configure<put_boot_source>},
    {"PUT", "/drives/", kBeforeStart, configure<put_drive>, "drive_id"},
    {"PATCH", "/drives/", kAfterStart, patch_drive, "drive_id"},
    {"PUT", "/network-interfaces/", kBeforeStart, configure<put_network_interface>, "iface_id"},
    {"PATCH", "/network-interfaces/", kAfterStart, patch_network_interface, "iface_id"},
    {"PUT", "/vsock", kBeforeStart, configure<put_vsock>},
    {"PUT", "/entropy", kBeforeStart, configure<put_entropy>},
    {"PUT", "/logger", kBeforeStart, put_logger},
    {"PUT", "/metrics", kBeforeStart, put_metrics},
    {"PUT", "/actions", kAlways, put_action},
    {"PATCH", "/vm", kAfterStart, patch_vm},
    {"PUT", "/snapshot/create", kAfterStart, create_snapshot},
    {"PUT", "/snapshot/load", kBeforeStart, load_snapshot},
});

std::optional<std::string> describe(std::string_view path, const Status& status) {
  if (path == "/") {
    return describe_instance(status.id, status.state);
  }
  if (path == "/version") {
    return describe_version();
  }
  if (path == "/machine-config") {
    return describe_machine(status.config);
  }
  if (path == "/vm/config") {
    return describe_config(status.config);
  }
  return std::nullopt;
}

/// Without the host of an absolute URL, and without spare slashes at either end.
std::string_view plain_path(std::string_view path) {
  if (constexpr std::string_view kScheme = "http://"; path.starts_with(kScheme)) {
    const std::size_t slash = path.find('/', kScheme.size());
    path = slash == std::string_view::npos ? "/" : path.substr(slash);
  }
  while (path.starts_with("//")) {
    path.remove_prefix(1);
  }
  return path.size() > 1 && path.ends_with('/') ? path.substr(0, path.size() - 1) : path;
}

}  // namespace

Command interpret(const Request& request, const Status& status) {
  const std::string_view path = plain_path(request.path);
  const std::string what = base::printable(fmt::format("{} {}", request.method, path));
  if (auto json = request.method == "GET" ? describe(path, status) : std::nullopt) {
    if (!request.body.empty()) {
      fail(ErrorKind::kInvalid, "{} cannot have a body", what);
    }
    return Answer{*std::move(json)};
  }
  const auto* route = std::ranges::find_if(kRoutes, [&](const Route& each) {
    return each.method == request.method &&
           (each.id_field.empty() ? path == each.path : path.starts_with(each.path));
  });
  if (route == kRoutes.end()) {
    fail(ErrorKind::kNotFound, "mayfly-vmm does not serve {}", what);
  }
  check_time(route->when, status, what);
  const Value body = Value::parse_json(request.body, "the request's body");
  if (!route->id_field.empty() &&
      body[route->id_field].string() != path.substr(route->path.size())) {
    body[route->id_field].reject("does not match the id in the path");
  }
  return route->interpret(body, status);
}

Config with_overrides(Config config, const LoadSnapshot& load) {
  auto& interfaces = config.network_interfaces;
  for (const auto& [id, tap] : load.network_overrides) {
    const auto found = std::ranges::find(interfaces, id, &NetworkInterface::iface_id);
    if (found == interfaces.end()) {
      fail(ErrorKind::kInvalid, R"("network_overrides" names "{}", which the snapshot lacks)", id);
    }
    found->host_dev_name = tap;
  }
  std::set<std::string_view> taps;
  for (const NetworkInterface& interface : interfaces) {
    if (!taps.insert(interface.host_dev_name).second) {
      fail(ErrorKind::kInvalid, R"("network_overrides" gives {} to two interfaces)",
           interface.host_dev_name);
    }
  }
  if (load.vsock_override) {
    if (!config.vsock) {
      fail(ErrorKind::kInvalid, R"("vsock_override" is given, but the snapshot has no vsock)");
    }
    config.vsock->uds_path = *load.vsock_override;
  }
  config.machine = config.machine.value_or(MachineConfig{});
  config.machine->track_dirty_pages = load.track_dirty_pages;
  return config;
}

}  // namespace mayfly::vmm::firecracker
