#include "agent/runtime/process_spawner.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>

#include "agent/async/log.h"
#include "agent/net/stream.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/control.h"

namespace mayfly::agent {
namespace {

/// The VMM still holds the writing end, and a pipe can be opened again through that.
base::Fd reopen_console(pid_t vmm) {
  base::Fd pipe(
      ::open(fmt::format("/proc/{}/fd/1", vmm).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  const bool is_pipe = pipe && ::fstat(pipe.get(), &status) == 0 && S_ISFIFO(status.st_mode);
  return is_pipe ? std::move(pipe) : base::make_pipe().reader;
}

class LinuxProcess : public VmmProcess {
 public:
  /// An adopted process has no `cgroup` of ours.
  LinuxProcess(base::Process process, std::optional<CgroupTree>& tree,
               std::unique_ptr<Cgroup> cgroup)
      : tree_(tree), cgroup_(std::move(cgroup)), process_(std::move(process)) {}

  /// The cgroup is recycled here and not in kill(), for which a client may be waiting.
  ~LinuxProcess() override {
    try {
      if (has_exited_ && cgroup_) {
        tree_->give_back(std::move(cgroup_));
      } else if (has_exited_ && tree_) {
        tree_->remove_abandoned();
      }
    } catch (const std::exception& error) {
      log_warning(error.what());
    }
  }

  pid_t id() const override { return process_.id(); }

  std::chrono::nanoseconds cpu_time() const override {
    clockid_t clock{};
    timespec used{};
    if (::clock_getcpuclockid(id(), &clock) != 0 || ::clock_gettime(clock, &used) < 0) {
      base::fail(base::ErrorKind::kSystem, "cannot read the CPU time of mayfly-vmm");
    }
    return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  }

  void set_limits(std::uint32_t vcpus, std::uint64_t memory_bytes) override {
    if (cgroup_) {
      cgroup_->fit(vcpus, memory_bytes);
    }
  }

  Task<int> kill() override {
    // Tearing a VM down gets the lowest priority. Once the process has been waited for, its id may
    // belong to another.
    if (!is_adopted && !has_exited_) {
      ::setpriority(PRIO_PGRP, id(), PRIO_MAX);
    }
    if (cgroup_) {
      cgroup_->set_yielding(true);
    }
    process_.signal(SIGKILL);
    co_await until_readable(process_.ended());
    has_exited_ = true;
    co_return process_.wait();
  }

  void detach() override { process_.detach(); }

 private:
  std::optional<CgroupTree>& tree_;
  std::unique_ptr<Cgroup> cgroup_;
  base::Process process_;
  bool has_exited_ = false;
};

constexpr int kStartLimitMilliseconds = 60'000;

/// A VMM answers nothing until it is confined.
void await_confinement(const base::Fd& socket, base::Process& vmm, const base::Fd& console) {
  pollfd state{.fd = socket.get(), .events = POLLIN};
  base::retry_interrupted([&] { return ::poll(&state, 1, kStartLimitMilliseconds); });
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
  protocol::control::send(ours, protocol::control::Measure());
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

ProcessSpawner::ProcessSpawner(VmmProgram program) : program_(std::move(program)) {
  std::string protections;
  for (const auto& [name, is_on, detail] : find_protections(program_)) {
    if (is_on) {
      protections += protections.empty() ? name : ", " + name;
    } else {
      log_info(fmt::format("no {}: {}", name, detail));
    }
  }
  try {
    protections += fmt::format(", cgroup limits ({})", cgroups_.emplace().controllers());
  } catch (const base::Error& error) {
    log_info(fmt::format("no cgroup limits: {}", error.what()));
  }
  log_info("VMMs run with " + protections);
}

std::unique_ptr<VmmProcess> ProcessSpawner::spawn() {
  std::unique_ptr<Cgroup> cgroup = cgroups_ ? cgroups_->take() : nullptr;
  auto [ours, theirs] = base::make_socket_pair(SOCK_SEQPACKET);
  base::Pipe console = base::make_pipe();
  base::set_nonblocking(ours);
  base::Process child(program_.command(theirs, console.writer, cgroup ? cgroup->open().get() : -1));
  auto process = std::make_unique<LinuxProcess>(std::move(child), cgroups_, std::move(cgroup));
  process->control = std::move(ours);
  process->console = std::move(console.reader);
  return process;
}

std::unique_ptr<VmmProcess> ProcessSpawner::adopt(pid_t id, base::Fd control) {
  std::string name;
  std::ifstream(fmt::format("/proc/{}/comm", id)) >> name;
  auto found = name == "mayfly-vmm" ? base::Process::adopt(id) : std::nullopt;
  if (!found) {
    return nullptr;
  }
  auto process = std::make_unique<LinuxProcess>(*std::move(found), cgroups_, nullptr);
  process->control = std::move(control);
  process->console = reopen_console(id);
  process->is_adopted = true;
  return process;
}

std::string ProcessSpawner::cpu_features() const {
  base::Pipe output = base::make_pipe();
  base::Process process({.argv = {program_.path, "--cpu-features"},
                         .descriptors = {-1, output.writer.get(), STDERR_FILENO}});
  output.writer = {};
  std::string features = base::read_all(output.reader.get(), base::kMiB, "the CPU's features");
  if (process.wait() != 0) {
    base::fail(base::ErrorKind::kSystem, "mayfly-vmm cannot list the CPU's features");
  }
  return features;
}

}  // namespace mayfly::agent
