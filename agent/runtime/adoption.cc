#include "agent/runtime/adoption.h"

#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>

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

Path socket_of(const Path& state_folder, const std::string& run, pid_t vmm) {
  return state_folder / kFolder / fmt::format("{}.{}", run, vmm);
}

base::Fd listen_for_next_agent(const Path& socket) {
  base::Fd listener = make_socket(socket, ::bind);
  if (!listener || ::listen(listener.get(), SOMAXCONN) < 0) {
    base::fail(base::ErrorKind::kSystem, "cannot make a socket in the state folder: {}",
               base::describe_errno(errno));
  }
  return listener;
}

std::map<std::string, std::unique_ptr<Vmm>> find_waiting_vmms(Spawner& spawner,
                                                              const Path& state_folder,
                                                              const std::set<std::string>& runs) {
  make_private_folder(state_folder / kFolder);
  std::map<std::string, std::unique_ptr<Vmm>> found;
  for (const Path& socket : std::filesystem::directory_iterator(state_folder / kFolder)) {
    if (auto vmm = adopt_vmm(spawner, socket); vmm && runs.contains(socket.stem())) {
      found[socket.stem()] = std::move(vmm);
    } else {
      ::unlink(socket.c_str());
    }
  }
  return found;
}

}  // namespace mayfly::agent
