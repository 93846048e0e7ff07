// Makes a network namespace for each VM, ahead of need. All that leads out of one is in Network.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "agent/async/task.h"
#include "agent/async/task_group.h"
#include "agent/store/folders.h"
#include "base/fd.h"

namespace mayfly::agent {

/// The namespace lasts as long as any of these. They do not block, nor does closing one.
struct Network {
  /// For the VMM.
  base::Fd tap;
  /// Accepts every TCP connection of the guest. A connection's local address is where it was going.
  base::Fd connections;
  /// Gets UDP for port 53 of any address, with IP_PKTINFO on, and may answer from any address.
  base::Fd queries;
};

class Networks {
 public:
  static constexpr std::size_t kSpares = 4;

  /// Spares are made from the first take() or obstacle() on, until the background ends.
  explicit Networks(TaskGroup& background, Path program = install_folder() / "bin/mayfly-net");
  ~Networks();

  /// Nothing if this host cannot make any, in which case VMs run unplugged. Throws if it can, but
  /// failed to.
  Task<std::optional<Network>> take();

  /// Why this host cannot, and what to do; empty if it can.
  Task<std::string> obstacle();

  /// Whether it could when it last tried.
  Task<bool> are_possible();

  std::size_t spares() const;
  /// Whether spares are being made.
  bool is_busy() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace mayfly::agent
