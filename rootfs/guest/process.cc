#include "rootfs/guest/process.h"

#include <linux/sched.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <ranges>
#include <tuple>

#include "base/error.h"

namespace mayfly::rootfs {
namespace {

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (const std::string& each : strings) {
    pointers.push_back(const_cast<char*>(each.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

/// Like fork. Moving a process into a cgroup afterwards would wait for a global lock.
pid_t fork_into(const Cgroup& cgroup) {
  clone_args arguments{.flags = CLONE_INTO_CGROUP | CLONE_VFORK,
                       .exit_signal = SIGCHLD,
                       .cgroup = static_cast<std::uint64_t>(cgroup.folder().get())};
  return static_cast<pid_t>(
      base::check(::syscall(SYS_clone3, &arguments, sizeof(arguments)), "cannot start a process"));
}

[[noreturn]] void become(const char* program, char** arguments, char** environment,
                         const Process::Streams& streams) {
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  const sched_param priority{};
  ::sched_setscheduler(0, SCHED_OTHER, &priority);
  ::setsid();
  ::dup2(streams.input.get(), STDIN_FILENO);
  ::dup2(streams.output.get(), STDOUT_FILENO);
  ::dup2(streams.errors.get(), STDERR_FILENO);
  if (streams.channel) {
    ::dup2(streams.channel.get(), kChannelFd);
    // dup2 leaves the flag set if the two are the same.
    ::fcntl(kChannelFd, F_SETFD, 0);
  }
  ::execve(program, arguments, environment);
  ::dprintf(STDERR_FILENO, "mayfly: cannot start %s: %m\n", program);
  ::_exit(126);
}

}  // namespace

std::optional<std::string> find_program(const std::string& name) {
  for (const auto folder : std::views::split(kSearchPath, ':')) {
    std::string path = fmt::format("{}/{}", std::string_view(folder.begin(), folder.end()), name);
    if (::access(path.c_str(), X_OK) == 0) {
      return path;
    }
  }
  return std::nullopt;
}

Process::Process(const Command& command, Channel channel, std::unique_ptr<Cgroup> cgroup,
                 Reaper& reaper)
    : cgroup_(std::move(cgroup)), reaper_(reaper) {
  const std::optional<std::string> program = find_program(command.arguments.front());
  if (!program) {
    base::fail(base::ErrorKind::kInvalid, "this template has no {}", command.arguments.front());
  }
  std::vector<char*> arguments = pointers_to(command.arguments);
  std::vector<char*> environment = pointers_to(command.environment);

  base::Pipe input = base::make_pipe();
  base::Pipe output = base::make_pipe();
  base::Pipe errors = base::make_pipe();
  streams_ = {std::move(input.writer), std::move(output.reader), std::move(errors.reader)};
  Streams theirs{std::move(input.reader), std::move(output.writer), std::move(errors.writer)};
  if (channel == Channel::kOpen) {
    std::tie(streams_.channel, theirs.channel) = base::make_socket_pair();
    base::set_nonblocking(streams_.channel);
  }
  for (const base::Fd* ours : {&streams_.input, &streams_.output, &streams_.errors}) {
    base::set_nonblocking(*ours);
  }

  id_ = fork_into(*cgroup_);
  if (id_ == 0) {
    become(program->c_str(), arguments.data(), environment.data(), theirs);
  }
  reaper_.watch(id_);
}

Process::~Process() {
  reaper_.forget(id_);
  try {
    cgroup_->kill();
  } catch (const base::Error& error) {
    // Code is root, and can unmount or remove its cgroup.
    std::fprintf(stderr, "mayfly-guest: %s\n", error.what());
  }
}

}  // namespace mayfly::rootfs
