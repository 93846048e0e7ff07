#include "vmm/control_server.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <type_traits>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"
#include "protocol/link.h"

namespace mayfly::vmm {
namespace {

namespace control = protocol::control;
using base::ErrorKind;

snapshot::Disk::Files files_of(control::Drive drive) {
  return {.image = std::move(drive.image),
          .layers = std::move(drive.layers),
          .private_layer = std::move(drive.private_layer),
          .read_only = drive.read_only};
}

std::optional<std::size_t> working_set_for(control::Paging paging) {
  return paging == control::Paging::kPageByPage ? std::nullopt
                                                : std::optional(std::to_underlying(paging));
}

bool is_readable(const base::Fd& socket, std::chrono::milliseconds within = {}) {
  pollfd state{.fd = socket.get(), .events = POLLIN};
  return base::retry_interrupted(
             [&] { return ::poll(&state, 1, static_cast<int>(within.count())); }) > 0;
}

base::Fd duplicate(const base::Fd& file) {
  return base::Fd(base::check(::fcntl(file.get(), F_DUPFD_CLOEXEC, 0), "cannot copy a descriptor"));
}

void write_receipt(const base::Fd& receipt, std::uint64_t saves) {
  base::write_at(receipt, 0, base::bytes_of(saves), "the receipt");
  base::sync_file(receipt, "the receipt");
}

void check_socket(const base::Fd& socket) {
  int type = 0;
  socklen_t size = sizeof(type);
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_TYPE, &type, &size) < 0 || type != SOCK_SEQPACKET) {
    base::fail(ErrorKind::kInvalid, "descriptor {} is not a SOCK_SEQPACKET socket", socket.get());
  }
}

}  // namespace

ControlServer::ControlServer(Host& host, base::Fd socket)
    : host_(host), socket_(std::move(socket)), watch_(std::in_place, host.loop, socket_.get()) {
  check_socket(socket_);
  // The agent has started this process ahead of need, so there is time for what every VM needs.
  if (!is_readable(socket_)) {
    host.empty_vm = create_empty_vm(host.kvm);
  }
  await_request();
}

void ControlServer::await_request() {
  watch_->when(devices::Watch::kReadable, [this] {
    if (!is_readable(socket_) || serve_request()) {
      await_request();
    } else if (outlive_) {
      // No limit is enforced while there is no agent.
      machine_->pause();
      watch_.reset();
      socket_ = {};
      await_next_agent();
    } else {
      host_.loop.stop();
    }
  });
}

/// The VM is paused, so the loop has nothing else to do meanwhile.
void ControlServer::await_next_agent() {
  while (!socket_) {
    if (is_readable(outlive_->listener, outlive_->patience)) {
      socket_ = base::Fd(::accept4(outlive_->listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    } else if (make_final_save()) {
      host_.loop.stop();
      return;
    }
  }
  watch_.emplace(host_.loop, socket_.get());
  await_request();
}

bool ControlServer::make_final_save() {
  const control::Save& files = outlive_->final_save;
  try {
    // Writes that are held for a full disk get another try.
    machine_->board().resume();
    machine_->board().pause();
    SaveConfig save{.state = duplicate(files.state),
                    .memory_layer = duplicate(files.memory_layer),
                    .diff = files.diff,
                    .checksum = true};
    for (const base::Fd& layer : files.next_private_layers) {
      save.next_private_layers.push_back(duplicate(layer));
    }
    // Once the save is made, the VM could not make it again. So the receipt's block is taken first.
    write_receipt(outlive_->receipt, 0);
    Stopwatch stopwatch;
    machine_->save(std::move(save), stopwatch);
  } catch (const base::Error&) {
    // As on a full disk. Only this process holds the guest's work, so it has to stay.
    for (const base::Fd* file : {&files.state, &files.memory_layer}) {
      base::check(::ftruncate(file->get(), 0), "cannot empty the files of a save that failed");
    }
    return false;
  }
  write_receipt(outlive_->receipt, machine_->counters().at("saves"));
  return true;
}

bool ControlServer::serve_request() {
  try {
    std::optional<control::Request> request = control::receive_request(socket_);
    return request && std::visit(
                          [this]<typename Message>(Message& message) {
                            if constexpr (std::is_same_v<Message, control::Connect>) {
                              connect(std::move(message));
                              return true;
                            } else {
                              return reply(serve(std::move(message)));
                            }
                          },
                          *request);
  } catch (const base::Error& error) {
    return reply(control::Failure{.kind = error.kind(), .message = error.what()});
  } catch (const std::bad_alloc&) {
    return reply(
        control::Failure{.kind = ErrorKind::kSystem, .message = "the VMM is out of memory"});
  }
}

bool ControlServer::reply(const control::Reply& reply) {
  try {
    control::send(socket_, reply);
    return true;
  } catch (const base::Error&) {
    return false;
  }
}

control::Done ControlServer::serve(control::Boot boot) {
  check_no_machine();
  Stopwatch stopwatch;
  BootConfig config{.vcpus = boot.vcpus,
                    .memory_bytes = boot.memory_bytes,
                    .track_writes = true,
                    .kernel = std::move(boot.kernel),
                    .initrd = std::move(boot.initrd),
                    .command_line = std::move(boot.command_line),
                    .devices = {.vsock = VsockConfig{}, .entropy = true, .balloon = true}};
  for (control::Drive& drive : boot.drives) {
    config.devices.drives.push_back(
        {fmt::format("drive{}", config.devices.drives.size()), files_of(std::move(drive))});
  }
  boot.taps.resize(boot.taps.size() + boot.unplugged);
  for (base::Fd& tap : boot.taps) {
    devices::virtio::MacAddress mac = protocol::kLinkMac;
    mac.back() += config.devices.networks.size();
    config.devices.networks.push_back({.tap = std::move(tap), .mac = mac});
  }
  machine_ = std::make_unique<Machine>(host_, std::move(config), end_handler(), stopwatch);
  machine_->board().on_disk_full([this](bool is_full) { reply(control::DiskFull{is_full}); });
  return start(stopwatch);
}

control::Done ControlServer::serve(control::Restore restore) {
  check_no_machine();
  Stopwatch stopwatch;
  const SavedState state = read_saved_state(restore.state);
  stopwatch.lap("read_state");

  // The idle set is for a template's own interpreter, and for a VM that does not live long.
  base::Fd layer_to_prefetch;
  if (restore.paging == control::Paging::kForCall && !restore.track_writes &&
      restore.memory_layers.size() == 1) {
    layer_to_prefetch = duplicate(restore.memory_layers.front());
  }

  RestoreConfig config{.memory_layers = std::move(restore.memory_layers),
                       .track_writes = restore.track_writes,
                       .working_set = working_set_for(restore.paging),
                       .huge_pages = !restore.track_writes,
                       .backends = {.taps = std::move(restore.taps)}};
  if (restore.working_set) {
    config.more_pages = snapshot::unpack_working_set(restore.working_set, state.memory_bytes);
  }
  for (control::Drive& drive : restore.drives) {
    config.backends.drives.push_back(files_of(std::move(drive)));
  }
  machine_ = std::make_unique<Machine>(host_, state, std::move(config), end_handler(), stopwatch);
  machine_->board().on_disk_full([this](bool is_full) { reply(control::DiskFull{is_full}); });
  if (restore.taps_on_demand) {
    machine_->board().await_taps([this] { reply(control::WantsTaps()); });
  }
  if (layer_to_prefetch && !is_readable(socket_)) {
    prefetcher_.emplace(host_.loop, *machine_, std::move(layer_to_prefetch),
                        [this] { return is_readable(socket_); });
  }
  if (restore.paused) {
    restored_state_ = state.kvm;
  }
  return restore.paused ? Done{.phases = stopwatch.phases()} : start(stopwatch);
}

control::Done ControlServer::serve(control::Pause) {
  machine().pause();
  return {};
}

control::Done ControlServer::serve(control::Resume) {
  if (const auto restored = std::exchange(restored_state_, std::nullopt)) {
    machine().rewind_clocks(*restored);
  }
  machine().resume();
  return {};
}

control::Done ControlServer::serve(control::Save save) {
  Stopwatch stopwatch;
  machine().save({.state = std::move(save.state),
                  .memory_layer = std::move(save.memory_layer),
                  .diff = save.diff,
                  .next_private_layers = std::move(save.next_private_layers),
                  .sync = save.sync},
                 stopwatch);
  return {.phases = stopwatch.phases()};
}

control::Done ControlServer::serve(control::Measure) {
  Done done{.counters = machine().counters()};
  done.counters["ram_address"] = machine().ram_address();
  return done;
}

control::Done ControlServer::serve(control::Restack restack) {
  machine().restack(restack.memory_layers, std::move(restack.disk_layers));
  return {};
}

control::Done ControlServer::serve(control::Outlive outlive) {
  machine();
  base::check(::prctl(PR_SET_PDEATHSIG, 0), "cannot untie the VMM from its parent");
  outlive_ = std::move(outlive);
  return {};
}

control::Done ControlServer::serve(control::Replug replug) {
  machine().board().replug(std::move(replug.taps));
  return {};
}

control::Done ControlServer::serve(control::Spill spill) {
  const std::uint64_t moved = machine().spill(std::move(spill.file));
  return {
      .counters = {{"spill.moved_bytes", moved}, {"spill.file_bytes", machine().spilled_bytes()}}};
}

/// There is no reply, so the only way to refuse is to close the stream.
void ControlServer::connect(control::Connect request) {
  prefetcher_.reset();
  if (auto* vsock = machine_ ? machine_->board().vsock() : nullptr) {
    vsock->connect(request.port, std::move(request.stream));
  }
}

Machine& ControlServer::machine() {
  if (!machine_) {
    base::fail(ErrorKind::kConflict, "there is no VM yet. Boot or restore one first");
  }
  return *machine_;
}

void ControlServer::check_no_machine() const {
  if (machine_) {
    base::fail(ErrorKind::kConflict, "this VMM has a VM already");
  }
}

Machine::EndHandler ControlServer::end_handler() {
  return [this](const Ending& ending) {
    reply(control::Stopped{.reason = ending.reason});
    host_.loop.stop();
  };
}

control::Done ControlServer::start(Stopwatch& stopwatch) {
  machine_->resume();
  stopwatch.lap("start");
  return {.phases = stopwatch.phases()};
}

}  // namespace mayfly::vmm
