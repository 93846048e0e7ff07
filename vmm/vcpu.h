// The thread that runs one vCPU.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "base/fd.h"
#include "base/mapping.h"
#include "devices/counters.h"
#include "vmm/board.h"
#include "vmm/kvm_api.h"

namespace mayfly::vmm {

/// Why a guest will run no more.
struct Ending {
  /// Completes "the guest ...".
  std::string reason;
  /// Whether the guest asked for it.
  bool clean = true;
};

/// It starts paused.
class Vcpu {
 public:
  /// `on_end` runs on the vCPU's thread, which then runs the guest no more.
  Vcpu(const base::Fd& kvm, const base::Fd& fd, Board& board, std::function<void(Ending)> on_end);
  ~Vcpu();

  void resume();

  /// Two steps, so that many vCPUs stop together. Afterwards no access is left half done.
  void request_pause();
  void await_pause();

  /// Runs a paused vCPU until it accesses a port or ends, but for two seconds at most, and leaves
  /// it paused again. The access is not served.
  void run_until_port_access();

  /// Adds this vCPU's exits, by reason.
  void add_counters(devices::Counters& counters) const;

 private:
  enum class Order : std::uint8_t { kPause, kRun, kQuit };

  kvm_run& shared() const;
  void give_order(Order order);
  void run_thread();
  bool await_turn();
  std::optional<Ending> run_until_interrupted();
  std::optional<Ending> wait_after_refusal();
  std::optional<Ending> serve_exit();
  std::optional<Ending> serve_port();
  void serve_memory();

  const base::Fd& fd_;
  Board& board_;
  std::function<void(Ending)> on_end_;
  base::Mapping shared_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Order order_ = Order::kPause;
  bool running_ = false;

  // Other threads use these only while `running_` is false.
  bool ended_ = false;
  bool pauses_at_port_ = false;
  int refusals_in_a_row_ = 0;

  std::atomic<std::uint64_t> port_exits_ = 0;
  std::atomic<std::uint64_t> memory_exits_ = 0;
  std::atomic<std::uint64_t> signal_exits_ = 0;

  std::thread thread_;
};

}  // namespace mayfly::vmm
