// An owned child process.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"

namespace mayfly::base {

struct Command {
  /// The program, which is looked up as find_program does, and its arguments.
  std::vector<std::string> argv;
  /// "NAME=value" entries. Without a list, the child inherits ours.
  std::optional<std::vector<std::string>> env;
  /// What become the child's descriptors 0, 1, 2 and so on; -1 is /dev/null. It gets no others.
  std::vector<int> descriptors = {-1, -1, -1};
  /// What the child is sent if we die first; 0 for nothing.
  int death_signal = SIGKILL;
  /// Makes the child PID 1 of a new pid namespace. Unless we are root, that takes a user namespace.
  bool own_pid_namespace = false;
  /// The open folder of the cgroup that the child starts in; -1 for ours.
  int cgroup = -1;
};

/// Searches PATH and the sbin folders, which an ordinary user's PATH leaves out.
std::optional<std::string> find_program(const std::string& name);

/// The child leads a session of its own, so the terminal's Ctrl-C reaches only us.
class Process {
 public:
  explicit Process(const Command& command);
  Process(Process&&) = default;

  /// Takes over a process that is not our child, if it exists. Its exit status will read as 0.
  static std::optional<Process> adopt(pid_t id);

  /// Kills the child's process group and waits for the child, unless that has been done.
  ~Process();

  pid_t id() const { return id_; }

  /// Readable once the child has ended. wait() will then not block.
  const Fd& ended() const { return pidfd_; }

  /// Signals the child's process group.
  void signal(int number) const;

  /// The exit status as a shell gives it: 128 + N for signal N.
  int wait();

  /// Lets the child live on.
  void detach() { pidfd_ = {}; }

 private:
  Process(pid_t id, Fd pidfd) : id_(id), pidfd_(std::move(pidfd)), is_child_(false) {}

  pid_t id_ = -1;
  Fd pidfd_;
  bool is_child_ = true;
  std::optional<int> status_;
};

}  // namespace mayfly::base
