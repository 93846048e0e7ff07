#include "bench/control_vmm.h"

#include "agent/runtime/process_spawner.h"
#include "agent/runtime/vm_source.h"
#include "base/text.h"

namespace mayfly::bench {
namespace {

base::Fd create_file(const std::string& name) {
  return base::open_file(name, O_RDWR | O_CREAT | O_EXCL);
}

}  // namespace

ControlVmm::ControlVmm(const control::Request& first, bool jailed) {
  auto [ours, theirs] = base::make_socket_pair(SOCK_SEQPACKET);
  base::Pipe console = base::make_pipe();
  socket_ = std::move(ours);
  console_ = Wire(std::move(console.reader));
  control::send(socket_, first);
  process_.emplace(agent::VmmProgram{.jailed = jailed}.command(theirs, console.writer, -1));
}

control::Done ControlVmm::await_done() {
  await_readable(socket_);
  const auto reply = control::receive_reply(socket_);
  if (const auto* done = reply ? std::get_if<control::Done>(&*reply) : nullptr) {
    return *done;
  }
  const auto* failure = reply ? std::get_if<control::Failure>(&*reply) : nullptr;
  base::fail(base::ErrorKind::kSystem, "mayfly-vmm failed: {}",
             base::printable(failure != nullptr ? failure->message : console_.read(), base::kKiB));
}

control::Done ControlVmm::ask(const control::Request& request) {
  control::send(socket_, request);
  return await_done();
}

std::optional<Wire> ControlVmm::connect(std::uint32_t port, std::string_view opening) {
  auto [ours, theirs] = base::make_socket_pair();
  Wire wire(std::move(ours));
  wire.write(opening);
  control::send(socket_, control::Connect{.port = port, .stream = std::move(theirs)});
  return wire;
}

control::Boot boot_request(const Guest& guest, const std::string& snapshot) {
  control::Boot boot{.vcpus = guest.vcpus,
                     .memory_bytes = guest.memory_bytes,
                     .kernel = base::open_file(guest.kernel),
                     .command_line = agent::kKernelCommandLine};
  if (!guest.image.empty()) {
    boot.initrd = base::open_file(guest.initrd);
    boot.unplugged = 1;
    boot.drives.push_back({.image = base::open_file(guest.image),
                           .private_layer = create_file(snapshot + kDiskEnding)});
  }
  return boot;
}

control::Save save_request(const Guest& guest, const std::string& snapshot, bool diff) {
  control::Save save{.state = create_file(snapshot + kStateEnding),
                     .memory_layer = create_file(snapshot + kMemoryEnding),
                     .diff = diff,
                     .sync = !diff};
  if (!guest.image.empty()) {
    save.next_private_layers.push_back(base::open_file(".", O_TMPFILE | O_RDWR));
  }
  return save;
}

control::Restore restore_request(const Guest& guest, const std::string& snapshot,
                                 const std::string& private_layer) {
  control::Restore restore{.state = base::open_file(snapshot + kStateEnding),
                           .track_writes = !private_layer.empty()};
  restore.memory_layers.push_back(base::open_file(snapshot + kMemoryEnding));
  if (!guest.image.empty()) {
    restore.drives.push_back(
        {.image = base::open_file(guest.image), .private_layer = create_file(private_layer)});
    restore.drives[0].layers.push_back(base::open_file(snapshot + kDiskEnding));
  }
  return restore;
}

NamedValues phases_of(const control::Done& done) {
  NamedValues phases;
  for (const control::Phase& phase : done.phases) {
    phases.emplace_back(phase.name, milliseconds(phase.duration));
  }
  return phases;
}

}  // namespace mayfly::bench
