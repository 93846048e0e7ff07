#include "agent/sandbox/lifecycle.h"

#include <gtest/gtest.h>

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using std::chrono::days;

constexpr base::WallTime kCreated{days(20000)};
constexpr base::WallTime kUsed = kCreated + days(3);
constexpr SandboxTimes kUnused{.created_at = kCreated, .used_at = kUsed};
constexpr SandboxTimes kInUse{.created_at = kCreated, .used_at = kUsed, .has_open_request = true};

SandboxTimes busy_until(base::WallTime time) {
  return {.created_at = kCreated, .used_at = kUsed, .busy_at = time};
}

TEST(Lifecycles, WithNoLimitPauseAnIdleSandboxAndKeepItForAWeek) {
  EXPECT_EQ(pause_of({}, kUnused, 5min).value().at, kUsed + 5min);
  EXPECT_EQ(deletion_of({}, kUnused).value().at, kUsed + days(7));
}

TEST(Lifecycles, LetABusyGuestRunForADayAfterTheLastRequest) {
  EXPECT_EQ(pause_of({}, busy_until(kUsed - 1h), 5min).value().at, kUsed + 5min);
  EXPECT_EQ(pause_of({}, busy_until(kUsed + 3h), 5min).value().at, kUsed + 3h + 5min);
  EXPECT_EQ(pause_of({}, busy_until(kUsed + 24h - 1min), 5min).value().at, kUsed + 24h);
  EXPECT_EQ(deletion_of({}, busy_until(kUsed + 24h)).value().at, kUsed + days(7));
}

TEST(Lifecycles, LeaveASandboxAloneWhileARequestIsOpen) {
  EXPECT_FALSE(pause_of({}, kInUse, 5min));
  EXPECT_EQ(deletion_of({.ttl = 1s}, kInUse).value().at, kCreated + Lifecycle::kLongest);
}

TEST(Lifecycles, WithATtlDeleteEvenABusySandboxAndNeverPauseIt) {
  for (const std::chrono::seconds ttl : {300s, std::chrono::seconds(days(30))}) {
    EXPECT_EQ(deletion_of({.ttl = ttl}, busy_until(kUsed + ttl)).value().at, kUsed + ttl);
    EXPECT_FALSE(pause_of({.ttl = ttl}, kUnused, 5min));
  }
}

TEST(Lifecycles, WithALifetimeDeleteEvenASandboxInUse) {
  const Lifecycle lifecycle{.max_lifetime = days(4)};
  EXPECT_EQ(deletion_of(lifecycle, kInUse).value().at, kCreated + days(4));
  EXPECT_EQ(deletion_of(lifecycle, kUnused).value().at, kCreated + days(4));
  EXPECT_EQ(pause_of(lifecycle, kUnused, 5min).value().at, kUsed + 5min);
}

TEST(Lifecycles, NeitherPauseNorDeleteAPersistentSandbox) {
  EXPECT_FALSE(pause_of({.persistent = true}, kUnused, 5min));
  EXPECT_FALSE(deletion_of({.ttl = 1s, .max_lifetime = 1s, .persistent = true}, kUnused));
  EXPECT_FALSE(deletion_without_host({.persistent = true}, kCreated, kUsed));
}

TEST(Lifecycles, GiveAHostThatHasGoneAtLeastAWeek) {
  const auto end = [](const Lifecycle& lifecycle) {
    return deletion_without_host(lifecycle, kCreated, kUsed).value().at;
  };
  EXPECT_EQ(end({}), kUsed + days(7));
  EXPECT_EQ(end({.ttl = 1min}), kUsed + days(7));
  EXPECT_EQ(end({.ttl = days(30)}), kUsed + days(30));
  EXPECT_EQ(end({.max_lifetime = days(4)}), kCreated + days(4));
}

TEST(Guests, AreMeasuredFiveTimesInTheShorterIdleLimitAndWhenAPauseIsDue) {
  EXPECT_EQ(measurement_of({}, kUnused, {}, 5min, std::nullopt), kUsed + 1min);
  EXPECT_EQ(measurement_of({}, kUnused, kUsed + 1min, 5min, 50s), kUsed + 70s);
  EXPECT_EQ(measurement_of({}, kUnused, kUsed + 290s, 5min, std::nullopt), kUsed + 5min);
  EXPECT_FALSE(measurement_of({}, kInUse, {}, 5min, std::nullopt));
}

TEST(Guests, ThatAreNotPausedWhenIdleAreMeasuredOnlyForAnAgentThatStopsWhenIdle) {
  EXPECT_FALSE(measurement_of({.ttl = 1h}, kUnused, {}, 5min, std::nullopt));
  EXPECT_EQ(measurement_of({.ttl = 1h}, kUnused, {}, 5min, 15min), kUsed + 3min);
}

TEST(Guests, AreBusyByTheirCpuTheirDiskOrTheirNetwork) {
  const GuestActivity before{kUsed, 10s, 4096, 100};
  EXPECT_FALSE(was_busy(before, {kUsed + 1min, 10s + 100ms, 4096, 102}));
  EXPECT_TRUE(was_busy(before, {kUsed + 1min, 13s, 4096, 100}));
  EXPECT_TRUE(was_busy(before, {kUsed + 1min, 10s, 8192, 100}));
  EXPECT_TRUE(was_busy(before, {kUsed + 1min, 10s, 4096, 106}));
}

}  // namespace
}  // namespace mayfly::agent
