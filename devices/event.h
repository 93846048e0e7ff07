// An eventfd: how KVM tells a device of a notification, and how the console raises its interrupt.
#pragma once

#include <sys/eventfd.h>

#include "base/fd.h"

namespace mayfly::devices {

class Event {
 public:
  const base::Fd& fd() const { return fd_; }

  /// Can fail only on a full counter, which is a signal already.
  void signal() const { ::eventfd_write(fd_.get(), 1); }

 private:
  base::Fd fd_ = base::make_event();
};

}  // namespace mayfly::devices
