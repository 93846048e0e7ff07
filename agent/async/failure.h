// Holds an exception as a value, for a task that must wait for something before it rethrows.
// A catch block cannot co_await.
#pragma once

#include <optional>

#include "agent/async/task.h"
#include "base/error.h"

namespace mayfly::agent {

using Failure = std::optional<base::Error>;

/// Stores what the task throws, unless `failure` holds an error already.
inline Task<> attempt(Task<> task, Failure& failure) {
  try {
    co_await std::move(task);
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const base::Error*>(&error);
    failure = failure.value_or(ours ? *ours : base::Error(base::ErrorKind::kSystem, error.what()));
  }
}

inline Task<Failure> failure_of(Task<> task) {
  Failure failure;
  co_await attempt(std::move(task), failure);
  co_return failure;
}

inline void rethrow(const Failure& failure) {
  if (failure) {
    throw base::Error(*failure);
  }
}

}  // namespace mayfly::agent
