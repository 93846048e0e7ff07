#include "agent/runtime/protections.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/control.h"

namespace mayfly::agent {
namespace {

namespace control = protocol::control;

constexpr int kPatienceMilliseconds = 60'000;

/// A VMM answers nothing until it is confined.
void await_confinement(const base::Fd& socket, base::Process& vmm, const base::Fd& console) {
  pollfd state{.fd = socket.get(), .events = POLLIN};
  base::retry_interrupted([&] { return ::poll(&state, 1, kPatienceMilliseconds); });
  if (state.revents != POLLIN) {
    vmm.signal(SIGKILL);
    const std::string words = base::read_all(console.get(), base::kMiB, "the VMM's output");
    base::fail(base::ErrorKind::kSystem, "cannot start a VMM: {}",
               words.empty() ? fmt::format("it ended with status {}", vmm.wait())
                             : base::printable(base::trim(words), base::kKiB));
  }
}

bool has_ring(const Path& process) {
  std::error_code hidden;
  return std::ranges::any_of(
      std::filesystem::directory_iterator(process / "fd", hidden),
      [&](const Path& fd) { return read_symlink(fd, hidden) == "anon_inode:[io_uring]"; });
}

Protection either(std::string name, bool is_on, const char* if_on, const char* if_off) {
  return {std::move(name), is_on, is_on ? if_on : if_off};
}

}  // namespace

base::Command VmmProgram::command(const base::Fd& control, const base::Fd& console,
                                  int cgroup) const {
  base::Command command{.argv = {path, "--control-fd", "3"},
                        .env = std::vector<std::string>(),
                        .descriptors = {-1, console.get(), console.get(), control.get()},
                        .own_pid_namespace = jailed,
                        .cgroup = cgroup};
  if (!jailed) {
    command.argv.emplace_back("--dangerously-skip-jail");
  }
  return command;
}

std::vector<Protection> find_protections(const VmmProgram& program) {
  auto [ours, theirs] = base::make_socket_pair(SOCK_SEQPACKET);
  base::Pipe console = base::make_pipe();
  control::send(ours, control::Measure());
  base::Process vmm(program.command(theirs, console.writer, -1));
  theirs = {};
  console.writer = {};
  await_confinement(ours, vmm, console.reader);

  const Path process = fmt::format("/proc/{}", vmm.id());
  const std::string status = base::read_file(process / "status", base::kMiB);
  return {
      either("namespaces", status.contains(fmt::format("\t{}\t1\n", vmm.id())),
             "each VMM has its own, an empty root and no capability",
             "dangerously-skip-jail is set"),
      either("own uid", !status.contains(fmt::format("\nUid:\t{}\t", ::getuid())),
             "each VMM has one",
             "VMMs share this user's. Only root's jail can give them their own"),
      either("seccomp", status.contains("\nSeccomp:\t2\n"), "a filter for each kind of thread",
             "the VMM has no filter"),
      either("io_uring", has_ring(process), "restricted to reading, writing and syncing disks",
             "this host forbids it, so disks use plain reads and writes"),
  };
}

}  // namespace mayfly::agent
