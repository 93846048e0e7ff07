// The timer that tells a sandbox when to pause or delete itself. lifecycle.h has the rules.
#pragma once

#include <functional>

#include "agent/config/config.h"
#include "agent/sandbox/records.h"

namespace mayfly::agent {

class ExpiryTimer {
 public:
  /// It reads the record and the count of open requests where they are. Call reschedule() whenever
  /// one of them changes.
  ExpiryTimer(const Config& config, const SandboxRecord& record, const std::size_t& open_requests)
      : config_(config), record_(record), open_requests_(open_requests) {}

  void reschedule();
  /// Calls `check` whenever something may be due, until the sandbox is deleted or stop() is called.
  Task<> run(std::function<Task<>()> check);
  void stop();

  /// These two return nothing unless it is due now. The second measures the guest to find out.
  std::optional<Due> due_deletion() const;
  Task<std::optional<Due>> due_pause(std::shared_ptr<Vm> vm);

  /// A sandbox that could not be paused runs on, within its tenant's quota.
  void postpone_pause(const base::Error& error);

 private:
  bool is_over() const { return is_stopped_ || record_.status == SandboxStatus::kDeleted; }
  SandboxTimes times() const;
  std::optional<base::WallTime> next_measurement() const;

  const Config& config_;
  const SandboxRecord& record_;
  const std::size_t& open_requests_;
  Deadline deadline_;
  bool is_stopped_ = false;
  GuestActivity activity_;
  base::WallTime busy_at_;
  base::WallTime no_pause_before_;
};

}  // namespace mayfly::agent
