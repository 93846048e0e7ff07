#include "agent/sandbox/concurrency_limiter.h"

#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

[[noreturn]] void fail_too_many() {
  base::fail(base::ErrorKind::kOverLimit, "the preview has too many requests open. Try again");
}

}  // namespace

Task<> ConcurrencyLimiter::admit(std::string tenant, std::string sandbox_id, Task<> request) {
  const Clock::time_point give_up = Clock::now() + config_.queue_limit;
  AtSandbox& sandbox = sandboxes_[sandbox_id];
  ++sandbox.present;
  ++tenants_[tenant].present;
  ++present_;
  const base::ScopeExit leave([&] {
    --present_;
    --tenants_[tenant].present;
    if (--sandbox.present == 0) {
      sandboxes_.erase(sandbox_id);
    }
  });
  if (sandbox.present > kPerSandbox || tenants_[tenant].present > kPerTenant || present_ > kInAll) {
    fail_too_many();
  }
  const FairShare::Unit connection = quotas_.take_connection(tenant);

  while (sandbox.served >= kServedPerSandbox) {
    const bool woken = co_await within(give_up - Clock::now(), sandbox.left.wait());
    if (!woken) {
      fail_too_many();
    }
  }
  ++sandbox.served;
  const base::ScopeExit make_room([&] {
    --sandbox.served;
    sandbox.left.notify();
  });

  if (const Clock::duration delay = book(tenant, give_up); delay.count() > 0) {
    co_await sleep_for(delay);
  }
  quotas_.admit_request(tenant);
  co_await std::move(request);
}

Clock::duration ConcurrencyLimiter::book(const std::string& tenant, Clock::time_point give_up) {
  constexpr Clock::duration kSecond = std::chrono::seconds(1);
  // The other half is left for the tenant's own requests.
  const auto rate = static_cast<std::int64_t>(config_.allowance_of(tenant).requests_per_second / 2);
  const Clock::time_point now = Clock::now();
  Clock::time_point& booked_until = tenants_[tenant].booked_until;
  const Clock::time_point due =
      std::max(booked_until, now - kSecond) + (rate > 0 ? kSecond / rate : 2 * kSecond);
  if (due > std::max(give_up, now)) {
    base::fail(base::ErrorKind::kOverLimit, "the preview gets too many requests. Slow down");
  }
  booked_until = due;
  return due - now;
}

}  // namespace mayfly::agent
