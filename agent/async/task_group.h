// Tasks that run in the background, under an owner that cancels them when it ends.
#pragma once

#include <cstddef>
#include <list>

#include <boost/asio/cancellation_signal.hpp>

#include "agent/async/task.h"

namespace mayfly::agent {

class TaskGroup {
 public:
  /// A task that fails is logged.
  void start(Task<> task);

  std::size_t size() const { return running_.size(); }

  /// Wakes when a task starts or ends.
  Task<> changed() { return changed_.wait(); }

  Task<> until_empty();

  /// Runs `owner`. However that ends, the group's tasks are then cancelled and waited for.
  Task<> during(Task<> owner);

 private:
  std::list<asio::cancellation_signal> running_;
  Signal changed_;
  bool closing_ = false;
};

}  // namespace mayfly::agent
