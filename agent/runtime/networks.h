// A pool of network namespaces, one for each VM. The descriptors in Network are its only exits.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <thread>

#include "agent/async/task.h"
#include "agent/async/task_group.h"
#include "agent/store/folders.h"
#include "base/fd.h"

namespace mayfly::agent {

/// The namespace lasts as long as any of these. They are non-blocking, and closing one is quick.
struct Network {
  /// For the VMM.
  base::Fd tap;
  /// Accepts every TCP connection of the guest. A connection's local address is where it was going.
  base::Fd connections;
  /// Gets UDP for port 53 of any address, with IP_PKTINFO on, and may answer from any address.
  base::Fd queries;
};

/// Makes one network at a time, or throws.
using NetworkFactory = std::function<Task<Network>()>;

/// Uses a mayfly-net process, which is started on first use and again after a failure.
NetworkFactory namespace_factory(Path program = install_folder() / "bin/mayfly-net");

class Networks {
 public:
  static constexpr std::size_t kSpares = 4;

  /// Spares are made from the first take() or obstacle() on, until the background ends.
  explicit Networks(TaskGroup& background, NetworkFactory factory = namespace_factory())
      : background_(background), factory_(std::move(factory)) {}

  /// Nothing if this host cannot make any, in which case VMs run unplugged. Throws if it can, but
  /// failed to.
  Task<std::optional<Network>> take();

  /// Why this host cannot make networks, and what to do about it. Empty if it can.
  Task<std::string> obstacle();

  /// The same question, without trying again after a failure.
  Task<bool> are_possible();

  std::size_t spares() const { return spares_.size(); }
  /// Whether spares are being made.
  bool is_busy() const {
    return is_started_ && !has_stopped_ && failure_.empty() && spares() < kSpares;
  }

 private:
  bool is_impossible() const { return !has_made_one_ && failures_ > 0; }
  void start();
  void notify();
  Task<> until_needed();
  Task<> refill();

  TaskGroup& background_;
  NetworkFactory factory_;
  /// With one CPU, a spare that was made at once would slow the call that took the last one.
  std::chrono::milliseconds refill_delay_{std::thread::hardware_concurrency() > 1 ? 0 : 1000};
  std::deque<Network> spares_;
  /// In order of arrival. Only the first is woken, since a restart makes thousands wait.
  std::list<Signal> waiting_;
  /// Until then, networks are made only for those who wait.
  Clock::time_point refill_at_;
  bool is_started_ = false;
  bool has_stopped_ = false;
  bool has_made_one_ = false;
  /// Why the last attempt failed. If none has ever succeeded, only obstacle() tries again.
  std::string failure_;
  std::uint64_t failures_ = 0;
  Signal changed_;
};

}  // namespace mayfly::agent
