// Writes a gateway's decisions to the audit log, and reports its refusals to running commands.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "agent/async/rate_limiter.h"
#include "agent/gateway/decision.h"
#include "agent/gateway/denials.h"
#include "agent/store/audit/audit_log.h"

namespace mayfly::agent::gateway {

struct Traffic {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

/// A guest must not be able to fill the disk with records. So each action has kBurst of them and
/// then one a second, and the rest are summed up by destination.
class Recorder {
 public:
  static constexpr std::chrono::seconds kBurst{2000};
  static constexpr std::chrono::seconds kSumInterval{10};
  /// For each action and interval. Further destinations are summed up as one.
  static constexpr std::size_t kMaxSums = 16;

  Recorder(AuditLog& audit, std::string tenant, std::string sandbox_id)
      : audit_(audit), caller_{.tenant = std::move(tenant)}, sandbox_id_(std::move(sandbox_id)) {}

  Denials& denials() { return denials_; }

  void looked_up(const Destination& name, const Decision& decision) {
    record("egress.lookup", name, decision, {});
  }
  void denied(const Destination& destination, const Decision& decision, Traffic traffic = {}) {
    denials_.add({destination.text(), decision.reason});
    record("egress.deny", destination, decision, traffic, "reason", decision.reason);
  }

  /// `address` is empty for a connection through the proxy. `error` is empty if there was none.
  void opened(const Destination& destination, const Decision& decision, std::string_view address) {
    record("egress.open", destination, decision, {}, "address",
           address.empty() ? "proxy" : address);
  }
  void closed(const Destination& destination, const Decision& decision, Traffic traffic,
              std::string_view error) {
    record("egress.close", destination, decision, traffic, "reason", error);
  }

  /// Records the sums now and then. It ends only when cancelled.
  Task<> keep_recording_sums();
  void record_sums();

 private:
  struct Sum {
    std::string rule;
    Traffic traffic;
    std::uint64_t count = 0;
  };
  struct ActionState {
    RateLimiter limiter{kBurst};
    std::map<std::string, Sum> sums;
  };

  base::Json details_of(std::string_view destination, std::string_view rule, Traffic traffic) const;
  void record(const char* action, const Destination& destination, const Decision& decision,
              Traffic traffic, const char* field = nullptr, std::string_view value = {});

  AuditLog& audit_;
  Caller caller_;
  std::string sandbox_id_;
  Denials denials_;
  std::map<std::string_view, ActionState> actions_;
  bool has_sums_ = false;
  Signal first_sum_;
};

}  // namespace mayfly::agent::gateway
