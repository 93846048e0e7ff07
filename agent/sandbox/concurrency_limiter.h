// Keeps requests that carry no key to a share of the agent, so that those with a key always find
// room. A burst waits its turn: a page with many assets is slowed down, not broken.
#pragma once

#include <map>
#include <string>

#include "agent/async/task.h"
#include "agent/runtime/quotas.h"

namespace mayfly::agent {

class ConcurrencyLimiter {
 public:
  /// Half of Sandbox::kMaxUses.
  static constexpr std::size_t kServedPerSandbox = 128;
  /// These count the waiting ones too. The last is three quarters of a listener's connections.
  static constexpr std::size_t kPerSandbox = 256;
  static constexpr std::size_t kPerTenant = 512;
  static constexpr std::size_t kInAll = 768;

  ConcurrencyLimiter(const Config& config, Quotas& quotas) : config_(config), quotas_(quotas) {}

  /// Runs `request` in its turn. Throws kOverLimit if too many wait, or after config.queue_limit.
  Task<> admit(std::string tenant, std::string sandbox_id, Task<> request);

 private:
  struct AtSandbox {
    std::size_t present = 0;
    std::size_t served = 0;
    Signal left;
  };
  struct AtTenant {
    std::size_t present = 0;
    /// When the last request so far is due to start.
    Clock::time_point booked_until;
  };

  /// How long the request must wait for the tenant's rate.
  Clock::duration book(const std::string& tenant, Clock::time_point give_up);

  const Config& config_;
  Quotas& quotas_;
  std::map<std::string, AtSandbox> sandboxes_;
  std::map<std::string, AtTenant> tenants_;
  std::size_t present_ = 0;
};

}  // namespace mayfly::agent
