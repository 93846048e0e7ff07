#include "rootfs/guest/process.h"

#include <linux/sched.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <tuple>

#include "base/error.h"
#include "base/file.h"
#include "rootfs/guest/terminal.h"

namespace mayfly::rootfs {
namespace {

using base::ErrorKind;

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (const std::string& each : strings) {
    pointers.push_back(const_cast<char*>(each.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

/// Like fork. Moving a process into a cgroup afterwards would wait for a global lock.
bool fork_into(const Cgroup& cgroup, Reaper::Watch& watch) {
  clone_args arguments{.flags = CLONE_INTO_CGROUP | CLONE_VFORK | CLONE_PARENT_SETTID,
                       .parent_tid = reinterpret_cast<std::uintptr_t>(&watch.id()),
                       .exit_signal = SIGCHLD,
                       .cgroup = static_cast<std::uint64_t>(cgroup.folder().get())};
  const long id = ::syscall(SYS_clone3, &arguments, sizeof(arguments));
  if (id < 0 && errno == EAGAIN) {
    base::fail(ErrorKind::kTooLarge, "too many processes: the sandbox's limit is {}",
               kMaxTasksInAll);
  }
  return base::check(id, "cannot start a process") == 0;
}

// The child has a copy of every lock that another thread held, so from here on nothing allocates.

void take_streams(const Process::Streams& streams, bool is_terminal) {
  ::dup2(streams.input.get(), STDIN_FILENO);
  ::dup2(streams.output.get(), STDOUT_FILENO);
  ::dup2(streams.errors.get(), STDERR_FILENO);
  ::setsid();
  if (is_terminal) {
    ::ioctl(STDIN_FILENO, TIOCSCTTY, 0);
  }
}

void take_channel(const base::Fd& channel) {
  if (channel) {
    ::dup2(channel.get(), kChannelFd);
    // dup2 leaves the flag set if the two are the same.
    ::fcntl(kChannelFd, F_SETFD, 0);
  }
}

void undo_our_settings() {
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  const sched_param priority{};
  ::sched_setscheduler(0, SCHED_OTHER, &priority);
}

[[noreturn]] void give_up(const char* program) {
  const char* reason = ::strerrordesc_np(errno);
  for (const char* part : {"mayfly: cannot start ", program, ": ", reason, "\n"}) {
    std::ignore = ::write(STDERR_FILENO, part, std::strlen(part));
  }
  ::_exit(126);
}

}  // namespace

Process::Process(const Command& command, System& system)
    : system_(system),
      cgroup_(system.cgroups.add()),
      watch_(system.reaper),
      has_terminal_(command.terminal.has_value()) {
  const std::optional<std::string> program = find_program(command.arguments.front());
  if (!program) {
    base::fail(ErrorKind::kInvalid, "this template has no {}", command.arguments.front());
  }
  std::vector<char*> arguments = pointers_to(command.arguments);
  std::vector<char*> environment = pointers_to(command.environment);
  const Streams theirs = open_streams(command);

  if (fork_into(*cgroup_, watch_)) {
    undo_our_settings();
    take_streams(theirs, has_terminal_);
    if (system.confinement.enter() && ::chdir(command.folder.c_str()) == 0) {
      take_channel(theirs.channel);
      ::execve(program->c_str(), arguments.data(), environment.data());
    }
    give_up(program->c_str());
  }
}

Process::~Process() {
  if (!spares_descendants_) {
    cgroup_->kill();
  }
  system_.leftovers.adopt({std::move(streams_.output), std::move(streams_.errors)},
                          std::move(cgroup_));
}

void Process::kill() const {
  cgroup_->kill();
  cgroup_->wait_until_empty();
}

void Process::signal(int number) {
  if (!exit_code()) {
    ::killpg(watch_.id(), number);
  }
}

Process::Streams Process::open_streams(const Command& command) {
  Streams theirs;
  if (command.terminal) {
    auto [master, slave] = open_terminal(*command.terminal);
    streams_ = {master.duplicate(), std::move(master)};
    theirs = {slave.duplicate(), slave.duplicate(), std::move(slave)};
  } else {
    base::Pipe input = base::make_pipe();
    base::Pipe output = base::make_pipe();
    base::Pipe errors = base::make_pipe();
    streams_ = {std::move(input.writer), std::move(output.reader), std::move(errors.reader)};
    theirs = {std::move(input.reader), std::move(output.writer), std::move(errors.writer)};
    for (const base::Fd* ours : {&streams_.input, &streams_.output, &streams_.errors}) {
      base::set_nonblocking(*ours);
    }
  }
  for (const base::Fd* each : {&theirs.input, &theirs.output, &theirs.errors}) {
    system_.confinement.hand_over(*each);
  }

  if (command.has_channel) {
    std::tie(streams_.channel, theirs.channel) = base::make_socket_pair();
    base::set_nonblocking(streams_.channel);
  } else if (!command.script.empty()) {
    theirs.channel = base::make_memory_file("command");
    base::write_all(theirs.channel.get(), command.script, "the command");
  }
  return theirs;
}

}  // namespace mayfly::rootfs
