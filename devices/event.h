// An eventfd: how KVM tells a device of a notification, and how a device raises an interrupt.
#pragma once

#include <sys/eventfd.h>

#include "base/fd.h"

namespace mayfly::devices {

class Event {
 public:
  const base::Fd& fd() const { return fd_; }

  /// Can fail only on a full counter, which is a signal already.
  void signal() const { ::eventfd_write(fd_.get(), 1); }

  void clear() const {
    eventfd_t count = 0;
    ::eventfd_read(fd_.get(), &count);
  }

 private:
  base::Fd fd_ = base::make_event();
};

}  // namespace mayfly::devices
