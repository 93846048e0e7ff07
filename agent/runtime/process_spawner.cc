#include "agent/runtime/process_spawner.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <ctime>
#include <fstream>

#include "agent/async/log.h"
#include "agent/net/stream.h"
#include "base/error.h"
#include "base/file.h"
#include "base/process.h"
#include "base/units.h"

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

}  // namespace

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
