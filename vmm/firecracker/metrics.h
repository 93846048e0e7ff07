// Writes the VM's counts as one line of JSON: every minute, and when asked.
#pragma once

#include <functional>
#include <string>

#include "devices/counters.h"
#include "devices/event_loop.h"
#include "vmm/firecracker/log.h"

namespace mayfly::vmm::firecracker {

class Metrics {
 public:
  using Source = std::function<devices::Counters()>;

  Metrics(devices::EventLoop& loop, MetricsConfig config, std::string id, Source source);

  /// Returns whether the file took the line.
  bool flush();

 private:
  void await_tick();

  MetricsConfig config_;
  std::string id_;
  Source source_;
  LineFile file_;
  base::Fd timer_;
  devices::Watch watch_;
};

}  // namespace mayfly::vmm::firecracker
