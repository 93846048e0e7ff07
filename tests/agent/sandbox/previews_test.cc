#include "agent/sandbox/previews.h"

#include "agent/async/failure.h"
#include "base/file.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using tests::fails_with;

TEST(PreviewNames, AreReadFromAHostAsClientsSpellIt) {
  const PreviewName name{"sb-0a", 8000};
  for (const char* host : {"8000-sb-0a.example.org", "8000-SB-0A.localhost:7070", "8000-sb-0a:1"}) {
    EXPECT_EQ(preview_named(host), name) << host;
  }
  EXPECT_EQ(name.label(), "8000-sb-0a");
  EXPECT_EQ(preview_named("73536-sb-0a.example.org"), (PreviewName{"sb-0a", 0}));
  for (const char* host : {"", "10-0-0-1.example.org", "127.0.0.1", "-sb-0a.x", "x.8000-sb-0a.y"}) {
    EXPECT_EQ(preview_named(host), std::nullopt) << host;
  }
}

TEST(PreviewNames, OnlyThoseThatNeedNoDnsCountAsLoopback) {
  for (const char* host :
       {"localhost", "LocalHost.:80", "127.0.0.1:1", "127.8.0.1", "[::1]", "[::1]:80"}) {
    EXPECT_TRUE(is_loopback_host(host)) << host;
  }
  for (const char* host : {"", "127.0.0.1.example.org", "localhost.example.org:80", "192.0.2.1",
                           "localhost:80@example.org", "example.org:localhost"}) {
    EXPECT_FALSE(is_loopback_host(host)) << host;
  }
}

/// Requests that stay open until they are let go.
struct Visitors {
  explicit Visitors(Config settings) : config(std::move(settings)) {}

  Task<> stay() {
    ++started;
    co_await let_go.passed();
  }
  Task<> come(std::string tenant, std::string sandbox) {
    const Failure failure = co_await failure_of(limiter.admit(tenant, sandbox, stay()));
    refused += failure && failure->kind() == ErrorKind::kOverLimit ? 1 : 0;
  }
  void send(std::size_t count, const std::string& tenant, const std::string& sandbox) {
    for (std::size_t i = 0; i < count; ++i) {
      tasks.start(come(tenant, sandbox));
    }
  }
  /// Runs all that can run without time passing.
  static void settle() {
    loop().restart();
    loop().poll();
  }
  void finish() {
    let_go.set({});
    run_loop(tasks.until_empty());
  }

  Config config;
  Quotas quotas{config};
  ConcurrencyLimiter limiter{config, quotas};
  TaskGroup tasks;
  Deadline let_go;
  std::size_t started = 0;
  std::size_t refused = 0;
};

const Config kAnyRate{.queue_limit = 1h, .allowance = {.requests_per_second = 1'000'000}};

TEST(ConcurrencyLimiter, ServesSomeMakesOthersWaitAndTurnsTheRestAway) {
  Visitors visitors(kAnyRate);
  visitors.send(ConcurrencyLimiter::kPerSandbox + 3, "a", "one");
  Visitors::settle();
  EXPECT_EQ(visitors.started, ConcurrencyLimiter::kServedPerSandbox);
  EXPECT_EQ(visitors.refused, 3);
  visitors.finish();
  EXPECT_EQ(visitors.started, ConcurrencyLimiter::kPerSandbox);

  visitors.send(ConcurrencyLimiter::kPerSandbox, "a", "one");
  visitors.finish();
  EXPECT_EQ(visitors.refused, 3);
}

TEST(ConcurrencyLimiter, LeavesRoomForOtherTenantsAndForTheApi) {
  Visitors visitors(kAnyRate);
  for (const std::string tenant : {"a", "b"}) {
    for (std::size_t i = 0; i < ConcurrencyLimiter::kInAll; ++i) {
      visitors.send(1, tenant, tenant + std::to_string(i));
    }
    Visitors::settle();
    EXPECT_EQ(visitors.started,
              tenant == "a" ? ConcurrencyLimiter::kPerTenant : ConcurrencyLimiter::kInAll);
  }
  visitors.finish();
}

TEST(ConcurrencyLimiter, TakesAtMostHalfOfATenantsRate) {
  Visitors visitors({.queue_limit = 0s, .allowance = {.requests_per_second = 4}});
  const Clock::time_point start = Clock::now();
  visitors.send(10, "a", "one");
  visitors.finish();
  const auto earned = static_cast<std::size_t>(2 * (Clock::now() - start) / 1s);
  EXPECT_GE(visitors.started, 2);
  EXPECT_LE(visitors.started, 2 + earned);
  EXPECT_EQ(visitors.refused, 10 - visitors.started);

  visitors.quotas.admit_request("a");
  visitors.quotas.admit_request("a");
  EXPECT_THAT([&] { visitors.quotas.admit_request("a", start); },
              fails_with(ErrorKind::kOverLimit, "4 requests"));
}

TEST(ConcurrencyLimiter, DelaysABurstInsteadOfRefusingIt) {
  Visitors visitors({.queue_limit = 1h, .allowance = {.requests_per_second = 200}});
  visitors.send(110, "a", "one");
  visitors.finish();
  EXPECT_EQ(visitors.started, 110);
}

std::optional<RawChannel> hand_over_after(const protocol::guest::Message& message,
                                          const std::string& more) {
  std::string bytes;
  protocol::guest::append_message(bytes, message);
  auto [ours, theirs] = base::make_socket_pair();
  base::write_all(theirs.get(), bytes + more, "the guest's answer");
  GuestChannel channel{Stream(std::move(ours))};
  std::optional<RawChannel> raw;
  run_loop(into(raw, channel.hand_over()));
  return raw;
}

TEST(GuestChannel, HandsOverTheBytesThatCameWithDone) {
  const std::string more(20'000, '\xff');
  EXPECT_EQ(hand_over_after(protocol::guest::Done(), more).value().first_bytes, more);
  EXPECT_THAT(
      [] {
        hand_over_after(protocol::guest::Failure{ErrorKind::kNotFound, "nothing listens"}, "");
      },
      fails_with(ErrorKind::kNotFound, "nothing listens"));
  EXPECT_THAT([] { hand_over_after(protocol::guest::Started(), ""); },
              fails_with(ErrorKind::kGuestFailed, "order"));
  EXPECT_THAT([&] { hand_over_after(protocol::guest::Data{more}, ""); },
              fails_with(ErrorKind::kGuestFailed, "long"));
}

}  // namespace
}  // namespace mayfly::agent
