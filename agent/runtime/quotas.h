// Holds each tenant to its allowance. Every refusal here is kOverLimit.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "agent/async/fair_share.h"
#include "agent/async/rate_limiter.h"
#include "agent/async/task.h"
#include "agent/config/config.h"
#include "agent/net/listener.h"
#include "base/error.h"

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
  Share take_sandbox(const std::string& tenant, Check check = Check::kYes) {
    const std::uint64_t most = config_.allowance_of(tenant).sandboxes;
    if (check == Check::kYes && used_[tenant].sandboxes >= most) {
      base::fail(base::ErrorKind::kOverLimit,
                 "the tenant {} may have no more than {} running sandboxes. Pause or delete one",
                 tenant, most);
    }
    return take(used_[tenant].sandboxes, 1);
  }

  Share take_memory(const std::string& tenant, std::uint64_t bytes, Check check = Check::kYes) {
    const std::uint64_t most = config_.allowance_of(tenant).memory_bytes;
    if (check == Check::kYes && used_[tenant].memory_bytes + bytes > most) {
      base::fail(
          base::ErrorKind::kOverLimit,
          "a VM of {} MiB would take the tenant {} past its {} MiB of memory. Pause or delete "
          "a sandbox",
          bytes / base::kMiB, tenant, most / base::kMiB);
    }
    return take(used_[tenant].memory_bytes, bytes);
  }

  /// For what requests and their replies hold in memory while they wait and run.
  Share take_request_bytes(const std::string& tenant, std::uint64_t bytes) {
    const std::uint64_t most = std::max(kMaxRequestBytes, config_.limits.request_bytes);
    if (used_[tenant].request_bytes + bytes > most) {
      base::fail(base::ErrorKind::kOverLimit,
                 "the open requests of the tenant {} would hold over {} MiB. Try again", tenant,
                 most / base::kMiB);
    }
    return take(used_[tenant].request_bytes, bytes);
  }

  /// For the records of snapshots and of sandboxes that are not running, which are held in memory
  /// too.
  Share take_record_bytes(const std::string& tenant, std::uint64_t bytes,
                          Check check = Check::kYes) {
    if (check == Check::kYes && used_[tenant].record_bytes + bytes > kMaxRecordBytes) {
      base::fail(base::ErrorKind::kOverLimit,
                 "the records of the tenant {}'s snapshots and paused sandboxes would take over {} "
                 "MiB. Delete one",
                 tenant, kMaxRecordBytes / base::kMiB);
    }
    return take(used_[tenant].record_bytes, bytes);
  }

  /// `host_bytes` is what all tenants have stored together, which has a limit of its own.
  void check_stored(const std::string& tenant, std::uint64_t bytes,
                    std::uint64_t host_bytes) const {
    if (const std::uint64_t most = config_.allowance_of(tenant).stored_bytes; bytes >= most) {
      base::fail(
          base::ErrorKind::kOverLimit,
          "the tenant {} has stored {} MiB, and may store {}. Delete a snapshot or a sandbox",
          tenant, bytes / base::kMiB, most / base::kMiB);
    }
    if (host_bytes >= config_.stored_bytes) {
      base::fail(base::ErrorKind::kOverLimit,
                 "this host has stored all the {} MiB that its setting stored-mib allows. Delete a "
                 "snapshot, a template or a sandbox",
                 config_.stored_bytes / base::kMiB);
    }
  }

  /// A second's worth of requests may come at once.
  void admit_request(const std::string& tenant, Clock::time_point now = Clock::now()) {
    const std::uint64_t rate = config_.allowance_of(tenant).requests_per_second;
    if (!used_[tenant].requests.admit(rate, now)) {
      base::fail(base::ErrorKind::kOverLimit,
                 "the tenant {} may make {} requests a second. Slow down", tenant, rate);
    }
  }

  /// For a client's connection to the agent, or a visitor's to a preview.
  FairShare::Unit take_connection(const std::string& tenant, Check check = Check::kYes) {
    FairShare::Unit unit =
        check == Check::kYes ? connections_.take(tenant) : connections_.take_anyway(tenant);
    if (!unit) {
      base::fail(base::ErrorKind::kOverLimit,
                 "the tenant {} has {} connections open, which is its share. Close some", tenant,
                 connections_.held_by(tenant));
    }
    return unit;
  }

  /// The connections of all guests, which their gateways take.
  FairShare& egress_connections() { return egress_connections_; }

 private:
  struct Used {
    std::uint64_t sandboxes = 0;
    std::uint64_t memory_bytes = 0;
    std::uint64_t request_bytes = 0;
    std::uint64_t record_bytes = 0;
    RateLimiter requests;
  };

  static constexpr std::uint64_t kMaxRequestBytes = 512 * base::kMiB;
  static constexpr std::uint64_t kMaxRecordBytes = 64 * base::kMiB;

  static Share take(std::uint64_t& used, std::uint64_t amount) {
    used += amount;
    return {&used, GiveBack{amount}};
  }

  /// Each takes two descriptors, and together they may have half of the agent's.
  static std::uint64_t most_egress_connections() {
    constexpr std::uint64_t kMost = 32768;
    rlimit descriptors{};
    ::getrlimit(RLIMIT_NOFILE, &descriptors);
    return std::min<std::uint64_t>(descriptors.rlim_cur / 4, kMost);
  }

  const Config& config_;
  FairShare connections_{Listener::kMaxConnections};
  FairShare egress_connections_{most_egress_connections()};
  std::map<std::string, Used> used_;
};

}  // namespace mayfly::agent
