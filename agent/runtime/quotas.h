// Holds each tenant to its allowance. Every refusal here is kOverLimit.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "agent/async/rate_limiter.h"
#include "agent/async/task.h"
#include "agent/config/config.h"

namespace mayfly::agent {

class Quotas {
 public:
  struct GiveBack {
    std::uint64_t amount;
    void operator()(std::uint64_t* used) const { *used -= amount; }
  };
  /// Counts against the tenant until it is dropped.
  using Share = std::unique_ptr<std::uint64_t, GiveBack>;

  /// What existed before the agent started is counted, but never refused.
  enum class Check : std::uint8_t { kYes, kNo };

  explicit Quotas(const Config& config) : config_(config) {}

  /// For one that is running.
  Share take_sandbox(const std::string& tenant, Check check = Check::kYes);
  Share take_memory(const std::string& tenant, std::uint64_t bytes, Check check = Check::kYes);

  /// For what requests and their replies hold in memory while they wait and run.
  Share take_request_bytes(const std::string& tenant, std::uint64_t bytes);

  /// For the records of snapshots and of sandboxes that are not running, which are held in memory
  /// too.
  Share take_record_bytes(const std::string& tenant, std::uint64_t bytes,
                          Check check = Check::kYes);

  /// `host_bytes` is what all tenants have stored together, which has a limit of its own.
  void check_stored(const std::string& tenant, std::uint64_t bytes, std::uint64_t host_bytes) const;

  /// A second's worth of requests may come at once.
  void admit_request(const std::string& tenant, Clock::time_point now = Clock::now());

 private:
  struct Used {
    std::uint64_t sandboxes = 0;
    std::uint64_t memory_bytes = 0;
    std::uint64_t request_bytes = 0;
    std::uint64_t record_bytes = 0;
    RateLimiter requests;
  };

  const Config& config_;
  std::map<std::string, Used> used_;
};

}  // namespace mayfly::agent
