#include "base/process.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <sstream>

#include "base/error.h"

namespace mayfly::base {
namespace {

/// All that the child needs. It runs in our memory until it execs, so it must not allocate.
struct Launch {
  const char* program;
  char* const* argv;
  char* const* env;
  std::vector<int> descriptors;
  int death_signal;
  int error = 0;
};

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
  std::signal(SIGPIPE, SIG_DFL);
  if (::setsid() >= 0 && ::prctl(PR_SET_PDEATHSIG, launch.death_signal) == 0 &&
      place_descriptors(launch.descriptors)) {
    ::execve(launch.program, launch.argv, launch.env);
  }
  launch.error = errno;
  return 127;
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

  // Sharing memory makes the cost of a start independent of our size.
  alignas(16) std::array<std::byte, 32768> stack;
  int pidfd = -1;
  id_ = check(::clone(become_program, stack.data() + stack.size(),
                      CLONE_VM | CLONE_VFORK | CLONE_PIDFD | SIGCHLD, &launch, &pidfd),
              "cannot start {}", *program);
  pidfd_ = Fd(pidfd);
  if (launch.error != 0) {
    wait();
    fail(ErrorKind::kSystem, "cannot start {}: {}", *program, describe_errno(launch.error));
  }
}

Process::~Process() {
  if (pidfd_) {
    signal(SIGKILL);
    wait();
  }
}

void Process::signal(int number) const {
  // Until the child is waited for, nothing else can have its id.
  if (pidfd_ && !status_) {
    ::kill(-id_, number);
  }
}

int Process::wait() {
  if (!status_) {
    int status = 0;
    retry_interrupted([&] { return ::waitpid(id_, &status, 0); });
    status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  }
  return *status_;
}

}  // namespace mayfly::base
