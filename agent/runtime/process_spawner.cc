#include "agent/runtime/process_spawner.h"

#include <poll.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <ctime>
#include <fstream>
#include <thread>

#include "agent/async/log.h"
#include "agent/net/stream.h"
#include "base/error.h"
#include "base/file.h"
#include "base/namespaces.h"
#include "base/scope_exit.h"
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

/// The part of a VMM that the spawner's thread works on.
struct Child {
  /// An adopted process has none of ours.
  std::unique_ptr<Cgroup> cgroup;
  std::optional<EmptyNetworks::Loan> network;
  /// The loop may use it once `id` is set.
  std::optional<base::Process> process;
  std::atomic<pid_t> id = 0;
  std::atomic<int> unfinished_jobs = 0;
  /// What a job threw. The loop may read it while none is unfinished.
  std::exception_ptr failure;
};

/// As a shell reports a program that could not be run.
constexpr int kNeverStarted = 127;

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

/// Enough for the calls that are under way at once, and for the pool.
std::size_t networks_to_keep(const VmmProgram& program) {
  const std::size_t cpus = std::thread::hardware_concurrency();
  return program.jailed && base::is_host_root() ? std::min(4 * cpus + 12, 128UZ) : 0;
}

Protection either(std::string name, bool is_on, const char* if_on, const char* if_off) {
  return {std::move(name), is_on, is_on ? if_on : if_off};
}

}  // namespace

class ProcessSpawner::LinuxProcess : public VmmProcess {
 public:
  explicit LinuxProcess(ProcessSpawner& spawner) : spawner_(spawner) { ++spawner_.running_; }

  /// The cgroup is recycled here and not in kill(), for which a client may be waiting.
  ~LinuxProcess() override {
    for (int left = 0; (left = child_->unfinished_jobs) > 0;) {
      child_->unfinished_jobs.wait(left);
    }
    child_->process.reset();
    spawner_.running_ -= has_exited_ ? 0 : 1;
    if (has_exited_ && child_->network) {
      post([&networks = spawner_.networks_](Child& child) { networks.take_back(*child.network); });
    }
    if (spawner_.cgroups_) {
      post(std::bind_front(recycle, std::ref(*spawner_.cgroups_), has_exited_));
    }
  }

  /// Has the spawner's thread run `job`, after the earlier ones. until_ready() throws its failure.
  void post(std::move_only_function<void(Child&)> job) {
    ++child_->unfinished_jobs;
    spawner_.thread_.post([child = child_, work = std::move(job)]() mutable {
      try {
        work(*child);
      } catch (...) {
        child->failure = std::current_exception();
      }
      --child->unfinished_jobs;
      child->unfinished_jobs.notify_all();
    });
  }

  void adopt(base::Process process) {
    is_adopted = true;
    child_->id = child_->process.emplace(std::move(process)).id();
  }

  Task<> until_ready() override {
    co_await finish_jobs();
    if (child_->failure) {
      std::rethrow_exception(child_->failure);
    }
  }

  pid_t id() const override { return child_->id; }

  std::chrono::nanoseconds cpu_time() const override {
    clockid_t clock{};
    timespec used{};
    if (id() != 0 &&
        (::clock_getcpuclockid(id(), &clock) != 0 || ::clock_gettime(clock, &used) < 0)) {
      base::fail(base::ErrorKind::kSystem, "cannot read the CPU time of mayfly-vmm");
    }
    return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  }

  std::uint64_t memory_bytes() const override { return memory_of_vmm(id()); }

  void set_weight(unsigned weight) override {
    change_cgroup([weight](Cgroup& cgroup) { cgroup.set_weight(weight); });
  }

  base::Fd open_page_map() const override {
    return base::open_file(fmt::format("/proc/{}/pagemap", id()));
  }

  void set_limits(std::uint32_t vcpus, std::uint64_t memory_bytes) override {
    change_cgroup([=](Cgroup& cgroup) { cgroup.fit(vcpus, memory_bytes); });
  }

  Task<int> kill() override {
    // With one CPU, tearing a VM down would delay the next call. With several, a teardown that
    // yielded would hold its memory, and the kernel's locks, for as long as the host is busy.
    const bool yields = spawner_.cpu_count() == 1;
    if (yields && !has_exited_) {
      change_cgroup([](Cgroup& cgroup) { cgroup.set_yielding(true); });
    }
    co_await finish_jobs();
    std::optional<base::Process>& process = child_->process;
    // Once the process has been waited for, its id may belong to another.
    if (process && !has_exited_) {
      if (yields && !is_adopted) {
        ::setpriority(PRIO_PGRP, id(), PRIO_MAX);
      }
      process->signal(SIGKILL);
      co_await until_readable(process->ended());
    }
    spawner_.running_ -= std::exchange(has_exited_, true) ? 0 : 1;
    co_return process ? process->wait() : kNeverStarted;
  }

  void detach() override {
    if (id() != 0) {
      child_->process->detach();
    }
  }

 private:
  static void recycle(CgroupTree& tree, bool has_exited, Child& child) {
    std::unique_ptr<Cgroup> cgroup = std::move(child.cgroup);
    try {
      if (has_exited && cgroup) {
        tree.give_back(std::move(cgroup));
      } else if (has_exited) {
        tree.remove_abandoned();
      }
    } catch (const std::exception& error) {
      log_warning(error.what());
    }
  }

  void change_cgroup(std::function<void(Cgroup&)> change) {
    if (spawner_.cgroups_ && !is_adopted) {
      post([work = std::move(change)](Child& child) {
        if (child.cgroup) {
          work(*child.cgroup);
        }
      });
    }
  }

  Task<> finish_jobs() {
    const std::function<void()> nothing = [] {};
    while (child_->unfinished_jobs > 0) {
      co_await spawner_.thread_.run(nothing);
    }
  }

  ProcessSpawner& spawner_;
  std::shared_ptr<Child> child_ = std::make_shared<Child>();
  bool has_exited_ = false;
};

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

ProcessSpawner::ProcessSpawner(VmmProgram program)
    : program_(std::move(program)), networks_(networks_to_keep(program_)) {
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
  memory_limit_ = memory_limit_over(cgroups_ ? &*cgroups_ : nullptr);
  log_info("VMMs run with " + protections);
}

base::Process ProcessSpawner::start(const base::Fd& control, const base::Fd& console,
                                    const Cgroup* cgroup,
                                    const std::optional<EmptyNetworks::Loan>& network) const {
  const base::ScopeExit make_blank([this] {
    ::dup3(blank_.get(), low_control_.get(), O_CLOEXEC);
    ::dup3(blank_.get(), low_console_.get(), O_CLOEXEC);
  });
  base::check(::dup3(control.get(), low_control_.get(), O_CLOEXEC), "cannot start a VMM");
  base::check(::dup3(console.get(), low_console_.get(), O_CLOEXEC), "cannot start a VMM");
  const base::Fd place = cgroup != nullptr ? cgroup->open() : base::Fd();
  base::Command command = program_.command(low_control_, low_console_, place.get());
  if (network) {
    command.argv.insert(command.argv.end(),
                        {"--network-fd", std::to_string(command.descriptors.size())});
    command.descriptors.push_back(network->descriptor);
  }
  return base::Process(command);
}

std::unique_ptr<VmmProcess> ProcessSpawner::spawn() {
  auto sockets = base::make_socket_pair(SOCK_SEQPACKET);
  base::Pipe pipe = base::make_pipe();
  base::set_nonblocking(sockets.first);
  auto process = std::make_unique<LinuxProcess>(*this);
  process->control = std::move(sockets.first);
  process->console = std::move(pipe.reader);
  process->post(
      [this, control = std::move(sockets.second), console = std::move(pipe.writer)](Child& child) {
        child.cgroup = cgroups_ ? cgroups_->take() : nullptr;
        child.network = networks_.lend();
        child.id =
            child.process.emplace(start(control, console, child.cgroup.get(), child.network)).id();
      });
  return process;
}

std::unique_ptr<VmmProcess> ProcessSpawner::adopt(pid_t id, base::Fd control) {
  std::string name;
  std::ifstream(fmt::format("/proc/{}/comm", id)) >> name;
  auto found = name == program_.path.filename() ? base::Process::adopt(id) : std::nullopt;
  if (!found) {
    return nullptr;
  }
  auto process = std::make_unique<LinuxProcess>(*this);
  process->adopt(*std::move(found));
  process->control = std::move(control);
  process->console = reopen_console(id);
  return process;
}

std::size_t ProcessSpawner::cpu_count() const {
  static const std::size_t kCount = [] {
    cpu_set_t allowed;
    // This fails if the host has more CPUs than the set has room for.
    const bool is_known = ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
    return is_known ? CPU_COUNT(&allowed) : CPU_SETSIZE;
  }();
  return kCount;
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
