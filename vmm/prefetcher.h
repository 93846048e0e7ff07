// Maps snapshot::kIdleSet while a pooled VM waits for its call. Most calls need little of that set,
// so it gets only CPU time that nothing else wants.
#pragma once

#include <deque>
#include <functional>

#include "base/fd.h"
#include "devices/event_loop.h"
#include "snapshot/page_set.h"
#include "vmm/machine.h"

namespace mayfly::vmm {

/// It works on the loop, from a while after it is made until it is done or destroyed.
class Prefetcher {
 public:
  /// `layer` is the VM's only memory layer. The loop is given back as soon as `has_request` holds.
  Prefetcher(devices::EventLoop& loop, Machine& machine, base::Fd layer,
             std::function<bool()> has_request);

 private:
  struct Piece {
    snapshot::Run run;
    bool is_written = false;
  };

  void work();
  void read_set();
  /// Stops once this thread has had to wait for its CPU.
  void map_while_alone();

  devices::EventLoop& loop_;
  Machine& machine_;
  /// Held until the set has been read, which a VM that is called at once never pays for.
  base::Fd layer_;
  std::function<bool()> has_request_;
  std::deque<Piece> pieces_;
  devices::Task task_;
};

}  // namespace mayfly::vmm
