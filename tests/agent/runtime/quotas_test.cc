#include "agent/runtime/quotas.h"

#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using tests::fails_with;

TEST(Quotas, CountAShareAgainstItsTenantUntilItIsDropped) {
  const Config config{.allowance = {.sandboxes = 1}};
  Quotas quotas(config);
  Quotas::Share share = quotas.take_sandbox("a");
  EXPECT_THAT([&] { quotas.take_sandbox("a"); },
              fails_with(ErrorKind::kOverLimit, "1 running sandboxes"));
  EXPECT_TRUE(quotas.take_sandbox("a", Quotas::Check::kNo));
  EXPECT_TRUE(quotas.take_sandbox("b"));
  share.reset();
  EXPECT_TRUE(quotas.take_sandbox("a"));
}

TEST(Quotas, AdmitASecondsWorthOfRequestsAtOnceAndThenTheRate) {
  const Config config{.allowance = {.requests_per_second = 4}};
  Quotas quotas(config);
  const auto admitted_at = [&](Clock::duration time) {
    for (int count = 0;; ++count) {
      try {
        quotas.admit_request("a", Clock::time_point(1h) + time);
      } catch (const base::Error&) {
        return count;
      }
    }
  };
  EXPECT_EQ(admitted_at(0s), 4);
  EXPECT_EQ(admitted_at(249ms), 0);
  EXPECT_EQ(admitted_at(500ms), 2);
  EXPECT_EQ(admitted_at(1h), 4);
}

TEST(Quotas, LeavesConnectionsForTheNextTenant) {
  const Config config;
  Quotas quotas(config);
  std::vector<FairShare::Unit> open;
  for (const auto& [tenant, share] : {std::pair("a", 768), {"b", 192}, {"c", 48}}) {
    for (int i = 0; i < share; ++i) {
      open.push_back(quotas.take_connection(tenant));
    }
    const auto one_more = [&quotas, name = tenant] { quotas.take_connection(name); };
    EXPECT_THAT(one_more, tests::fails_with(base::ErrorKind::kOverLimit, "which is its share"));
  }
  EXPECT_TRUE(quotas.take_connection("a", Quotas::Check::kNo));
  open.clear();
  EXPECT_TRUE(quotas.take_connection("a"));
}

}  // namespace
}  // namespace mayfly::agent
