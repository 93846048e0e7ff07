#include "agent/runtime/quotas.h"

#include "base/error.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::kMiB;
using enum base::ErrorKind;

constexpr std::uint64_t kMaxRequestBytes = 512 * kMiB;
constexpr std::uint64_t kMaxRecordBytes = 64 * kMiB;

Quotas::Share take(std::uint64_t& used, std::uint64_t amount) {
  used += amount;
  return {&used, Quotas::GiveBack{amount}};
}

}  // namespace

Quotas::Share Quotas::take_sandbox(const std::string& tenant, Check check) {
  const std::uint64_t most = config_.allowance_of(tenant).sandboxes;
  if (check == Check::kYes && used_[tenant].sandboxes >= most) {
    base::fail(kOverLimit,
               "the tenant {} may have no more than {} running sandboxes. Pause or delete one",
               tenant, most);
  }
  return take(used_[tenant].sandboxes, 1);
}

Quotas::Share Quotas::take_memory(const std::string& tenant, std::uint64_t bytes, Check check) {
  const std::uint64_t most = config_.allowance_of(tenant).memory_bytes;
  if (check == Check::kYes && used_[tenant].memory_bytes + bytes > most) {
    base::fail(kOverLimit,
               "a VM of {} MiB would take the tenant {} past its {} MiB of memory. Pause or delete "
               "a sandbox",
               bytes / kMiB, tenant, most / kMiB);
  }
  return take(used_[tenant].memory_bytes, bytes);
}

Quotas::Share Quotas::take_request_bytes(const std::string& tenant, std::uint64_t bytes) {
  const std::uint64_t most = std::max(kMaxRequestBytes, config_.limits.request_bytes);
  if (used_[tenant].request_bytes + bytes > most) {
    base::fail(kOverLimit, "the open requests of the tenant {} would hold over {} MiB. Try again",
               tenant, most / kMiB);
  }
  return take(used_[tenant].request_bytes, bytes);
}

Quotas::Share Quotas::take_record_bytes(const std::string& tenant, std::uint64_t bytes,
                                        Check check) {
  if (check == Check::kYes && used_[tenant].record_bytes + bytes > kMaxRecordBytes) {
    base::fail(kOverLimit,
               "the records of the tenant {}'s snapshots and paused sandboxes would take over {} "
               "MiB. Delete one",
               tenant, kMaxRecordBytes / kMiB);
  }
  return take(used_[tenant].record_bytes, bytes);
}

void Quotas::check_stored(const std::string& tenant, std::uint64_t bytes,
                          std::uint64_t host_bytes) const {
  if (const std::uint64_t most = config_.allowance_of(tenant).stored_bytes; bytes >= most) {
    base::fail(kOverLimit,
               "the tenant {} has stored {} MiB, and may store {}. Delete a snapshot or a sandbox",
               tenant, bytes / kMiB, most / kMiB);
  }
  if (host_bytes >= config_.stored_bytes) {
    base::fail(kOverLimit,
               "this host has stored all the {} MiB that its setting stored-mib allows. Delete a "
               "snapshot, a template or a sandbox",
               config_.stored_bytes / kMiB);
  }
}

void Quotas::admit_request(const std::string& tenant, Clock::time_point now) {
  const std::uint64_t rate = config_.allowance_of(tenant).requests_per_second;
  if (!used_[tenant].requests.admit(rate, now)) {
    base::fail(kOverLimit, "the tenant {} may make {} requests a second. Slow down", tenant, rate);
  }
}

}  // namespace mayfly::agent
