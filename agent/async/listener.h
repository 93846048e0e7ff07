// Accepts TCP connections, and serves each in a task of its own.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "agent/async/task.h"
#include "agent/async/task_group.h"
#include "base/fd.h"

namespace mayfly::agent {

/// Serves one connection to its end.
using Service = std::function<Task<>(base::Fd)>;

class Listener {
 public:
  /// Further clients wait in the kernel's queue.
  static constexpr std::size_t kMaxConnections = 1024;

  /// `address` is IP:PORT or [IPv6]:PORT.
  explicit Listener(const std::string& address);

  /// Where a client on this machine reaches it.
  const std::string& url() const { return url_; }

  /// Serves until it is cancelled or has had no connection for `idle_timeout`, and then closes.
  Task<> serve(Service service, std::optional<Clock::duration> idle_timeout);

 private:
  Task<> accept(const Service& service);

  base::Fd socket_;
  std::string url_;
  TaskGroup connections_;
};

}  // namespace mayfly::agent
