// Puts a gateway's decisions in the audit log, and its refusals before the running commands.
#pragma once

#include <cstdint>
#include <string>

#include "agent/async/pace.h"
#include "agent/audit/audit_log.h"
#include "agent/egress/decision.h"
#include "agent/egress/denials.h"

namespace mayfly::agent::egress {

struct Traffic {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

class Ledger {
 public:
  /// Lookups and refusals cost a guest nothing, so beyond this rate they are only counted.
  static constexpr std::uint64_t kRecordsPerSecond = 50;

  Ledger(AuditLog& audit, std::string tenant, std::string sandbox_id);

  Denials& denials() { return denials_; }

  void looked_up(const Destination& name, const Decision& decision);
  void denied(const Destination& destination, const Decision& decision, Traffic traffic = {});

  /// `address` is empty for a connection through the proxy. `error` is empty if there was none.
  void opened(const Destination& destination, const Decision& decision, std::string_view address);
  void closed(const Destination& destination, const Decision& decision, Traffic traffic,
              std::string_view error);

  /// Records how many were only counted, each second that any were. It ends only when cancelled.
  Task<> keep_count();

 private:
  base::Json about(const Destination& destination, const Decision& decision, Traffic traffic) const;
  bool has_room();
  void record_omitted();

  AuditLog& audit_;
  Caller caller_;
  std::string sandbox_id_;
  Denials denials_;
  Pace pace_;
  std::uint64_t omitted_ = 0;
  Signal first_omitted_;
};

}  // namespace mayfly::agent::egress
