// How the next agent finds and takes over the VMMs that outlived this one. Each listens on the
// socket "<state folder>/vms/<run>.<pid>".

#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>

#include "agent/async/failure.h"
#include "agent/async/log.h"
#include "agent/runtime/runtime.h"

namespace mayfly::agent {
namespace {

constexpr const char* kFolder = "vms";

/// `join` is bind or connect. A socket's address is too short for every path, so it names the
/// folder by a descriptor.
base::Fd make_socket(const Path& path, int (*join)(int, const sockaddr*, socklen_t)) {
  const base::Fd folder = base::open_file(path.parent_path(), O_PATH);
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to_n(address.sun_path, sizeof(address.sun_path) - 1, "/proc/self/fd/{}/{}",
                   folder.get(), path.filename().string());
  base::Fd socket(base::check(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                              "cannot make a socket"));
  const bool joined =
      join(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0;
  return joined ? std::move(socket) : base::Fd();
}

std::unique_ptr<Vmm> adopt_vmm(Spawner& spawner, const Path& socket) {
  const std::string suffix = socket.extension();
  const pid_t pid = suffix.empty() ? 0 : std::atoi(suffix.c_str() + 1);
  // Only the VMM holds the listener. So if that answers, the process is the one that had this pid.
  base::Fd control = make_socket(socket, ::connect);
  auto process = control ? spawner.adopt(pid, std::move(control)) : nullptr;
  return process ? std::make_unique<Vmm>(std::move(process)) : nullptr;
}

}  // namespace

Path Vm::socket() const {
  return runtime_.config_.state_dir / kFolder /
         fmt::format("{}.{}", chain().run, vmm_->process().id());
}

base::Fd Vm::listen_for_next_agent() const {
  base::Fd listener = make_socket(socket(), ::bind);
  if (!listener || ::listen(listener.get(), SOMAXCONN) < 0) {
    base::fail(base::ErrorKind::kSystem, "cannot make a socket in the state folder: {}",
               base::describe_errno(errno));
  }
  return listener;
}

Runtime::Survivors Runtime::find_survivors(const std::set<std::string>& runs) {
  make_private_folder(config_.state_dir / kFolder);
  Survivors found;
  for (const Path& socket : std::filesystem::directory_iterator(config_.state_dir / kFolder)) {
    if (auto vmm = adopt_vmm(spawner_, socket); vmm && runs.contains(socket.stem())) {
      found[socket.stem()] = std::move(vmm);
    } else {
      ::unlink(socket.c_str());
    }
  }
  return found;
}

Task<std::shared_ptr<Vm>> Runtime::adopt(VmOptions options, SnapshotChain chain,
                                         std::unique_ptr<Vmm> survivor) {
  Admission::Reservation memory = admission_.reserve_now(options.spec.memory_bytes);
  pool_.shrink();
  const auto vm =
      std::make_shared<Vm>(*this, std::move(options), std::move(survivor), std::move(memory));
  Failure failure = co_await failure_of(vm->take_network());
  if (failure) {
    log_warning(fmt::format("{} goes on unplugged: {}", vm->options_.sandbox_id, failure->what()));
  }
  vm->persist(std::move(chain));
  failure = co_await failure_of(vm->rejoin());
  if (failure) {
    vm->end({base::ErrorKind::kGuestFailed,
             fmt::format("it could not be adopted: {}", failure->what())});
  }
  co_return vm;
}

/// Catches up with the saves of an adopted VMM, gives it its new network, and leaves it paused.
Task<> Vm::rejoin() {
  protocol::control::Done measured = co_await measure();
  const std::uint64_t unrecorded = measured.counters["saves"] - chain().saves;
  if (unrecorded > kMaxUnrecordedSaves) {
    base::fail(base::ErrorKind::kCorrupt, "its VMM has not made the saves that are on record");
  }
  for (std::uint64_t i = 0; i < unrecorded; ++i) {
    count_save();
  }
  co_await restack();
  protocol::control::Request replug = protocol::control::Replug{std::move(taps_)};
  co_await ask(std::move(replug));
}

}  // namespace mayfly::agent
