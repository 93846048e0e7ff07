// The folder that one agent owns while it runs, and through which local clients find it.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "agent/store/folders.h"
#include "base/fd.h"

namespace mayfly::agent {

class StateFolder {
 public:
  /// Throws kConflict if another agent owns it.
  explicit StateFolder(Path path);
  StateFolder(const StateFolder&) = delete;
  ~StateFolder() { withdraw(); }

  const Path& path() const { return path_; }

  /// Tells local clients that the agent is ready, and where.
  void announce(const std::string& url);
  void withdraw();

 private:
  Path path_;
  base::Fd lock_;
};

struct RunningAgent {
  /// Zero if the agent is in a process namespace that we cannot see.
  pid_t pid = 0;
  /// Missing while it starts and while it stops.
  std::optional<std::string> url;
  bool is_stopping = false;
};

/// The owner must not call this, because closing any descriptor of a file drops its POSIX locks.
std::optional<RunningAgent> find_agent(const Path& state_folder);

}  // namespace mayfly::agent
