#include "vmm/firecracker/instance.h"

#include <algorithm>
#include <utility>

#include "base/file.h"
#include "vmm/firecracker/conversations.h"
#include "vmm/firecracker/files.h"

namespace mayfly::vmm::firecracker {
namespace {

using base::ErrorKind;

constexpr std::size_t kMaxConfigFileSize = base::kMiB;

base::Fd open_kernel(const BootSource& source) {
  return open_stored("kernel_image_path", source.kernel_image_path);
}

base::Fd open_initrd(const BootSource& source) {
  return source.initrd_path ? open_stored("initrd_path", *source.initrd_path) : base::Fd();
}

/// As in Firecracker, the guest writes to the image itself, and a snapshot holds no disk.
snapshot::Disk::Files open_drive(const Drive& drive) {
  return {.image = open_stored("path_on_host", drive.path_on_host,
                               drive.is_read_only ? O_RDONLY : O_RDWR),
          .read_only = drive.is_read_only};
}

}  // namespace

Instance::Instance(Host& host, const Options& options)
    : host_(host), status_{.id = options.id.value_or(Status().id)}, log_(status_.id) {
  if (options.logger != LoggerConfig{}) {
    run(options.logger);
  }
  if (options.metrics_path) {
    run(MetricsConfig{.metrics_path = *options.metrics_path});
  }
  if (options.api_sock && !options.no_api) {
    api_.emplace(host.loop, *options.api_sock);
    api_->serve([this, limit = options.max_body_size] {
      return http_conversation({[this](const Request& request) { return serve(request); }, limit});
    });
  }
  if (const auto& path = options.config_file) {
    const std::string text = base::read_file(*path, kMaxConfigFileSize);
    auto [config, logger, metrics] = read_config_file(base::Value::parse_json(text, *path));
    if (logger) {
      run(*logger);
    }
    if (metrics) {
      run(*std::move(metrics));
    }
    run(std::move(config));
    run(Start{});
  }
}

std::string Instance::serve(const Request& request) {
  ++counters_["api.requests"];
  log_.write(Level::kInfo, fmt::format("{} {}", request.method, request.path));
  if (!request.body.empty()) {
    log_.write(Level::kDebug, request.body);
  }
  try {
    Command command = interpret(request, status_);
    if (auto* answer = std::get_if<Answer>(&command)) {
      return std::move(answer->json);
    }
    std::visit([this](auto& each) { run(std::move(each)); }, command);
    return {};
  } catch (const base::Error& error) {
    ++counters_["api.faults"];
    log_.write(Level::kError, error.what());
    throw;
  }
}

void Instance::run(Config config) {
  // Files are tried now, so that the request that names a bad one is the one to fail.
  if (config.boot_source != status_.config.boot_source) {
    open_kernel(*config.boot_source);
    open_initrd(*config.boot_source);
  }
  for (const Drive& drive : config.drives) {
    if (std::ranges::count(status_.config.drives, drive) == 0) {
      open_drive(drive);
    }
  }
  endpoints_ = endpoints_for(config);
  status_.config = std::move(config);
}

Instance::Endpoints Instance::endpoints_for(const Config& config) const {
  Endpoints next;
  for (const NetworkInterface& interface : config.network_interfaces) {
    const std::string& name = interface.host_dev_name;
    const auto held = endpoints_.taps.find(name);
    next.taps[name] =
        held != endpoints_.taps.end()
            ? held->second.duplicate()
            : for_field("host_dev_name", [&] { return attach_tap(host_.tuns.take(), name); });
  }
  if (config.vsock) {
    const std::string& path = config.vsock->uds_path;
    const auto listen = [&] { return std::make_shared<Listener>(host_.loop, path); };
    const bool is_held = endpoints_.vsock && endpoints_.vsock->path() == path;
    next.vsock = is_held ? endpoints_.vsock : for_field("uds_path", listen);
  }
  return next;
}

void Instance::run(MetricsConfig config) {
  if (metrics_) {
    base::fail(ErrorKind::kConflict, "\"metrics_path\" is set already, and cannot be changed");
  }
  metrics_.emplace(host_.loop, std::move(config), status_.id, [this] {
    devices::Counters all = machine_ ? machine_->counters() : devices::Counters();
    all.insert(counters_.begin(), counters_.end());
    return all;
  });
}

template <typename... Arguments>
void Instance::make_machine(Stopwatch& stopwatch, Arguments&&... arguments) {
  host_.console_input = terminal_.emplace().input();
  try {
    machine_ = std::make_unique<Machine>(
        host_, std::forward<Arguments>(arguments)..., [this](const Ending& how) { end(how); },
        stopwatch);
  } catch (...) {
    terminal_.reset();
    throw;
  }
  status_.state = State::kPaused;
}

void Instance::run(Start) {
  Stopwatch stopwatch;
  const Config& config = status_.config;
  const MachineConfig machine = config.machine.value_or(MachineConfig{});
  BootConfig boot{.vcpus = machine.vcpu_count,
                  .memory_bytes = machine.mem_size_mib * base::kMiB,
                  .track_writes = machine.track_dirty_pages,
                  .kernel = open_kernel(*config.boot_source),
                  .initrd = open_initrd(*config.boot_source),
                  .command_line = kernel_command_line(config),
                  .devices = {.entropy = config.entropy}};
  for (const Drive& drive : config.drives) {
    boot.devices.drives.push_back({drive.drive_id, open_drive(drive)});
  }
  for (const auto& [id, tap, mac] : config.network_interfaces) {
    boot.devices.networks.push_back({endpoints_.taps.at(tap).duplicate(), mac});
  }
  if (config.vsock) {
    boot.devices.vsock = VsockConfig{config.vsock->guest_cid, vsock_dialer(config.vsock->uds_path)};
  }
  for_field("boot-source", [&] { make_machine(stopwatch, std::move(boot)); });
  serve_vsock();
  run(Resume{});
  stopwatch.lap("start");
  record("boot_us", stopwatch);
}

void Instance::run(const LoadSnapshot& load) {
  Stopwatch stopwatch;
  FoundSnapshot found = find_snapshot(load, host_.verifier);
  stopwatch.lap("read_state");

  Endpoints endpoints = endpoints_for(found.config);
  RestoreConfig restore{.memory_layers = std::move(found.memory_layers),
                        .track_writes = load.track_dirty_pages,
                        .new_generation = true};
  std::ranges::transform(found.config.drives, std::back_inserter(restore.backends.drives),
                         open_drive);
  for (const NetworkInterface& interface : found.config.network_interfaces) {
    restore.backends.taps.push_back(endpoints.taps.at(interface.host_dev_name).duplicate());
  }
  if (found.config.vsock) {
    restore.backends.dialer = vsock_dialer(found.config.vsock->uds_path);
  }
  stopwatch.lap("open_backends");

  make_machine(stopwatch, found.state, std::move(restore));
  status_.config = std::move(found.config);
  memory_paths_ = std::move(found.paths);
  endpoints_ = std::move(endpoints);
  serve_vsock();
  if (load.resume_vm) {
    run(Resume{});
  }
  stopwatch.lap("start");
  record("restore_us", stopwatch);
}

void Instance::serve_vsock() {
  if (auto* vsock = machine_->board().vsock(); vsock != nullptr && endpoints_.vsock) {
    endpoints_.vsock->serve([vsock] { return vsock_conversation(*vsock); });
  }
}

void Instance::run(Pause) {
  machine_->pause();
  status_.state = State::kPaused;
}

void Instance::run(Resume) {
  machine_->resume();
  status_.state = State::kRunning;
}

void Instance::run(FlushMetrics) {
  if (metrics_ && !metrics_->flush()) {
    base::fail(ErrorKind::kBusy, "cannot write the metrics: their file or pipe is full");
  }
}

void Instance::run(const ReplaceDrive& replace) {
  Drive drive = status_.config.drives.at(replace.index);
  drive.path_on_host = replace.path_on_host;
  machine_->board().replace_drive(replace.index, open_drive(drive));
  status_.config.drives[replace.index] = std::move(drive);
}

void Instance::run(const CreateSnapshot& create) {
  Stopwatch stopwatch;
  save_snapshot(*machine_, status_.config, create, host_.verifier, memory_paths_, stopwatch);
  record("snapshot_us", stopwatch);
}

void Instance::record(std::string_view group, const Stopwatch& stopwatch) {
  for (const auto& [name, duration] : stopwatch.phases()) {
    counters_[fmt::format("{}.{}", group, name)] = duration.count();
  }
}

void Instance::end(const Ending& ending) {
  ending_ = ending;
  log_.write(ending.clean ? Level::kInfo : Level::kError, "the guest " + ending.reason);
  if (metrics_) {
    metrics_->flush();
  }
  // The process leaves without running destructors, and these have effects outside it.
  terminal_.reset();
  api_.reset();
  endpoints_ = {};
  host_.loop.stop();
}

}  // namespace mayfly::vmm::firecracker
