// An AsyncMutex for each of any number of keys. Only the locked ones take memory.
#pragma once

#include <memory>
#include <set>
#include <string>

#include "agent/async/task.h"

namespace mayfly::agent {

class KeyedMutex {
 public:
  struct Unlock {
    std::string key;

    void operator()(KeyedMutex* mutex) const {
      mutex->locked_.erase(key);
      mutex->unlocked_.notify();
    }
  };
  using Lock = std::unique_ptr<KeyedMutex, Unlock>;

  /// Returns null if the key is locked.
  Lock try_lock(const std::string& key) {
    return {locked_.insert(key).second ? this : nullptr, Unlock{key}};
  }

  Task<Lock> lock(std::string key) {
    while (locked_.contains(key)) {
      co_await unlocked_.wait();
    }
    co_return try_lock(key);
  }

 private:
  std::set<std::string> locked_;
  Signal unlocked_;
};

}  // namespace mayfly::agent
