// Lets one connection stop the command or cell that another one started.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "base/fd.h"

namespace mayfly::rootfs {

class Cancellations {
 public:
  /// Held for as long as the operation runs.
  class Ticket {
   public:
    /// Throws if the Cancel came first.
    Ticket(Cancellations& all, const std::string& id);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    /// Becomes readable on a Cancel.
    int fd() const { return cancelled_.get(); }

   private:
    Cancellations& all_;
    base::Fd cancelled_ = base::make_event();
    std::multimap<std::string, int>::iterator place_;
  };

  /// Waits a while for the operation to end, so that whatever is asked next finds it gone.
  void cancel(const std::string& id);

 private:
  std::mutex mutex_;
  std::condition_variable one_ended_;
  std::multimap<std::string, int> running_;

  /// The latest ids that were not running. A Cancel may overtake what it is meant for.
  std::deque<std::string> unmatched_;
};

}  // namespace mayfly::rootfs
