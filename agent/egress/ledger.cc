#include "agent/egress/ledger.h"

#include <nlohmann/json.hpp>

#include "base/scope_exit.h"

namespace mayfly::agent::egress {

Ledger::Ledger(AuditLog& audit, std::string tenant, std::string sandbox_id)
    : audit_(audit), caller_{.tenant = std::move(tenant)}, sandbox_id_(std::move(sandbox_id)) {}

base::Json Ledger::about(const Destination& destination, const Decision& decision,
                         Traffic traffic) const {
  return {{"sandbox", sandbox_id_},
          {"destination", destination.text()},
          {"rule", decision.rule},
          {"bytes_sent", traffic.sent},
          {"bytes_received", traffic.received}};
}

void Ledger::looked_up(const Destination& name, const Decision& decision) {
  if (has_room()) {
    audit_.record(caller_, "egress.lookup", about(name, decision, {}));
  }
}

void Ledger::denied(const Destination& destination, const Decision& decision, Traffic traffic) {
  denials_.add({destination.text(), decision.reason});
  if (has_room()) {
    base::Json details = about(destination, decision, traffic);
    details["reason"] = decision.reason;
    audit_.record(caller_, "egress.deny", details);
  }
}

void Ledger::opened(const Destination& destination, const Decision& decision,
                    std::string_view address) {
  base::Json details = about(destination, decision, {});
  details["address"] = address.empty() ? "proxy" : address;
  audit_.record(caller_, "egress.open", details);
}

void Ledger::closed(const Destination& destination, const Decision& decision, Traffic traffic,
                    std::string_view error) {
  base::Json details = about(destination, decision, traffic);
  if (!error.empty()) {
    details["reason"] = error;
  }
  audit_.record(caller_, "egress.close", details);
}

bool Ledger::has_room() {
  if (pace_.admit(kRecordsPerSecond)) {
    return true;
  }
  if (omitted_++ == 0) {
    first_omitted_.notify();
  }
  return false;
}

void Ledger::record_omitted() {
  if (omitted_ > 0) {
    audit_.record(caller_, "egress.omitted",
                  {{"sandbox", sandbox_id_}, {"count", std::exchange(omitted_, 0)}});
  }
}

Task<> Ledger::keep_count() {
  const base::ScopeExit the_last([this] { record_omitted(); });
  while (true) {
    while (omitted_ == 0) {
      co_await first_omitted_.wait();
    }
    co_await sleep_for(std::chrono::seconds(1));
    record_omitted();
  }
}

}  // namespace mayfly::agent::egress
