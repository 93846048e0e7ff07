#include "agent/gateway/recorder.h"

#include <nlohmann/json.hpp>

namespace mayfly::agent::gateway {

base::Json Recorder::details_of(std::string_view destination, std::string_view rule,
                                Traffic traffic) const {
  return {{"sandbox", sandbox_id_},
          {"destination", destination},
          {"rule", rule},
          {"bytes_sent", traffic.sent},
          {"bytes_received", traffic.received}};
}

void Recorder::record(const char* action, const Destination& destination, const Decision& decision,
                      Traffic traffic, const char* field, std::string_view value) {
  auto& [limiter, sums] = actions_[action];
  const std::string text = destination.text();
  if (limiter.admit(1)) {
    base::Json details = details_of(text, decision.rule, traffic);
    if (!value.empty()) {
      details[field] = value;
    }
    audit_.record(caller_, action, details);
    return;
  }
  Sum& sum = sums[sums.size() < kMaxSums || sums.contains(text) ? text : "(others)"];
  sum.rule = decision.rule;
  sum.traffic.sent += traffic.sent;
  sum.traffic.received += traffic.received;
  ++sum.count;
  if (!std::exchange(has_sums_, true)) {
    first_sum_.notify();
  }
}

void Recorder::record_sums() {
  for (auto& [action, state] : actions_) {
    for (const auto& [destination, sum] : std::exchange(state.sums, {})) {
      base::Json details = details_of(destination, sum.rule, sum.traffic);
      details["of"] = action;
      details["count"] = sum.count;
      audit_.record(caller_, "egress.sum", details);
    }
  }
  has_sums_ = false;
}

Task<> Recorder::keep_recording_sums() {
  while (true) {
    while (!has_sums_) {
      co_await first_sum_.wait();
    }
    co_await sleep_for(kSumInterval);
    record_sums();
  }
}

}  // namespace mayfly::agent::gateway
