#include "base/process.h"

#include <linux/sched.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>

#include "base/error.h"
#include "base/namespaces.h"

namespace mayfly::base {
namespace {

/// All that the child needs. It runs in our memory until it execs, so it must not allocate.
struct Launch {
  const char* program;
  char* const* argv;
  char* const* env;
  std::vector<int> descriptors;
  int death_signal;
  std::optional<IdentityMap> identity;
  int cgroup_to_join = -1;
  bool shares_descriptors = false;
  int error = 0;
  bool namespace_refused = false;
};

bool join_cgroup(int folder) {
  const Fd members(::openat(folder, "cgroup.procs", O_WRONLY | O_CLOEXEC));
  return members && ::write(members.get(), "0", 1) == 1;
}

/// Gives the child a table of its own, with only the descriptors up to the highest that it needs.
/// A clone would copy the whole table, at a cost that grows with every open descriptor.
bool unshare_descriptors(const Launch& launch) {
  int highest = launch.cgroup_to_join;
  for (const int fd : launch.descriptors) {
    highest = std::max(highest, fd);
  }
  return ::close_range(highest + 1, ~0U, CLOSE_RANGE_UNSHARE) == 0;
}

bool place_descriptors(std::vector<int>& descriptors) {
  const int count = static_cast<int>(descriptors.size());
  // A source may sit where another has to go, so all move out of the way first.
  for (int& fd : descriptors) {
    fd = ::fcntl(fd < 0 ? ::open("/dev/null", O_RDWR | O_CLOEXEC) : fd, F_DUPFD_CLOEXEC, count);
  }
  for (int target = 0; target < count; ++target) {
    if (::dup2(descriptors[target], target) < 0) {
      return false;
    }
  }
  ::close_range(count, ~0U, 0);
  return true;
}

int become_program(void* argument) {
  auto& launch = *static_cast<Launch*>(argument);
  if (launch.shares_descriptors && !unshare_descriptors(launch)) {
    launch.error = errno;
    return 127;
  }
  std::signal(SIGPIPE, SIG_DFL);
  launch.namespace_refused = launch.identity && !launch.identity->apply();
  if (!launch.namespace_refused &&
      (launch.cgroup_to_join < 0 || join_cgroup(launch.cgroup_to_join)) && ::setsid() >= 0 &&
      ::prctl(PR_SET_PDEATHSIG, launch.death_signal) == 0 &&
      place_descriptors(launch.descriptors)) {
    ::execve(launch.program, launch.argv, launch.env);
  }
  launch.error = errno;
  return 127;
}

/// glibc has no wrapper for clone3, and a child on a new stack cannot return from syscall().
long clone3(const clone_args& arguments, Launch& launch) {
  long result = SYS_clone3;
  asm volatile(
      "syscall\n"
      "test %%rax, %%rax\n"
      "jnz 1f\n"
      "mov %%rdx, %%rdi\n"
      "call *%%rbx\n"
      "mov %%eax, %%edi\n"
      "mov %[exit], %%eax\n"
      "syscall\n"
      "1:"
      : "+a"(result)
      : "D"(&arguments), "S"(sizeof(arguments)), "d"(&launch),
        "b"(become_program), [exit] "i"(SYS_exit)
      : "rcx", "r11", "cc", "memory");
  return result;
}

/// Sharing memory makes the cost of a start independent of our size.
pid_t start_child(Launch& launch, int namespaces, int cgroup, int& pidfd) {
  alignas(16) std::array<std::byte, 32768> stack;
  // Some containers refuse close_range.
  launch.shares_descriptors = ::close_range(~0U, ~0U, 0) == 0;
  const int flags = CLONE_VM | CLONE_VFORK | CLONE_PIDFD | namespaces |
                    (launch.shares_descriptors ? CLONE_FILES : 0);
  if (cgroup >= 0) {
    const long child = clone3({.flags = flags | CLONE_INTO_CGROUP,
                               .pidfd = reinterpret_cast<std::uintptr_t>(&pidfd),
                               .exit_signal = SIGCHLD,
                               .stack = reinterpret_cast<std::uintptr_t>(stack.data()),
                               .stack_size = stack.size(),
                               .cgroup = static_cast<std::uint64_t>(cgroup)},
                              launch);
    if (child > 0) {
      return static_cast<pid_t>(child);
    }
    // Containers refuse clone3. Moving in afterwards works too, but waits for a global lock.
    launch.cgroup_to_join = cgroup;
  }
  return ::clone(become_program, stack.data() + stack.size(), flags | SIGCHLD, &launch, &pidfd);
}

std::vector<char*> null_terminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (const std::string& each : strings) {
    pointers.push_back(const_cast<char*>(each.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

std::optional<std::string> find_program(const std::string& name) {
  if (name.contains('/')) {
    return name;
  }
  const char* path = std::getenv("PATH");
  std::istringstream folders(fmt::format("{}:/usr/bin:/usr/sbin:/sbin", path ? path : ""));
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::string program = fmt::format("{}/{}", folder, name);
    if (folder.starts_with('/') && ::access(program.c_str(), X_OK) == 0) {
      return program;
    }
  }
  return std::nullopt;
}

Process::Process(const Command& command) {
  const auto program = find_program(command.argv.at(0));
  if (!program) {
    fail(ErrorKind::kSystem, "cannot start {}: it is not installed", command.argv[0]);
  }
  const auto argv = null_terminated(command.argv);
  const auto env = command.env ? null_terminated(*command.env) : std::vector<char*>();
  Launch launch{.program = program->c_str(),
                .argv = argv.data(),
                .env = command.env ? env.data() : environ,
                .descriptors = command.descriptors,
                .death_signal = command.death_signal};

  int namespaces = command.own_pid_namespace ? CLONE_NEWPID : 0;
  if (command.own_pid_namespace && ::geteuid() != 0) {
    namespaces |= CLONE_NEWUSER;
    launch.identity.emplace();
  }

  int pidfd = -1;
  id_ = start_child(launch, namespaces, command.cgroup, pidfd);
  if (id_ < 0 && namespaces != 0) {
    fail_namespace(fmt::format("start {} in namespaces of its own", *program), errno);
  }
  check(id_, "cannot start {}", *program);
  pidfd_ = Fd(pidfd);
  if (launch.error != 0) {
    wait();
    if (launch.namespace_refused) {
      fail_namespace(fmt::format("give {} a user namespace", *program), launch.error);
    }
    fail(ErrorKind::kSystem, "cannot start {}: {}", *program, describe_errno(launch.error));
  }
}

std::optional<Process> Process::adopt(pid_t id) {
  Fd pidfd(static_cast<int>(::syscall(SYS_pidfd_open, id, 0)));
  return pidfd ? std::optional(Process(id, std::move(pidfd))) : std::nullopt;
}

Process::~Process() {
  if (pidfd_) {
    signal(SIGKILL);
    wait();
  }
}

void Process::signal(int number) const {
  if (!is_child_) {
    ::syscall(SYS_pidfd_send_signal, pidfd_.get(), number, nullptr, 0);
  } else if (pidfd_ && !status_) {
    // Until the child is waited for, nothing else can have its id.
    ::kill(-id_, number);
  }
}

int Process::wait() {
  if (!status_) {
    int status = 0;
    pollfd ended{.fd = pidfd_.get(), .events = POLLIN};
    retry_interrupted(
        [&] { return is_child_ ? ::waitpid(id_, &status, 0) : ::poll(&ended, 1, -1); });
    status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  }
  return *status_;
}

}  // namespace mayfly::base
