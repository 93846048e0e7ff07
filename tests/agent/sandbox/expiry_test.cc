// When the agent pauses or deletes a sandbox without being asked.

#include "tests/agent/sandbox/fixture.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using testing::ElementsAre;
using testing::HasSubstr;
using tests::fails_with;

class Expiry : public SandboxFixture {
 protected:
  using enum SandboxStatus;

  void expect_pause_in(Clock::duration left, const std::string& id) {
    advance(left - 1s);
    EXPECT_EQ(status_of(id), kRunning);
    advance(1s);
    EXPECT_EQ(status_of(id), kPaused);
  }

  void expect_deletion_in(Clock::duration left, const std::string& id, const std::string& reason) {
    advance(left - 1s);
    EXPECT_TRUE(is_listed(id));
    advance(1s);
    EXPECT_FALSE(is_listed(id));
    EXPECT_EQ(history_of(id).back(), "delete: " + reason);
  }

  void update(const std::string& id, const Lifecycle& lifecycle) {
    await(await(client.open(id)).update([&](Lifecycle& current) { current = lifecycle; }));
  }
};

TEST_F(Expiry, AnIdleSandboxIsPausedAndItsNextRequestResumesIt) {
  const std::string id = create_with("kept");
  expect_pause_in(5min, id);
  EXPECT_EQ(note_of(id), "kept");
  EXPECT_THAT(history_of(id), ElementsAre("create", "pause: it was idle", "resume"));
}

TEST_F(Expiry, ARequestToTheGuestResetsTheIdleTimeButALookAtTheStatusDoesNot) {
  const std::string id = create_with("kept");
  advance(4min);
  note_of(id);
  advance(4min);
  EXPECT_EQ(await(client.describe(id)).idle_time, 4min);
  expect_pause_in(1min, id);
}

TEST_F(Expiry, IdleTimeCountsFromTheEndOfALongCommand) {
  const std::string plain = await(client.create());
  EXPECT_EQ(await(client.exec(plain, "sleep 1000")).outcome.exit_code, 0);
  expect_pause_in(5min, plain);
  const std::string brief = await(client.create({.lifecycle = {.ttl = 60s}}));
  EXPECT_EQ(await(client.exec(brief, "sleep 1000")).outcome.exit_code, 0);
  expect_deletion_in(60s, brief, "it was idle for ttl_seconds");
}

TEST_F(Expiry, ABusyGuestIsPausedOnlyOnceItHasFinished) {
  const std::string id = await(client.create());
  host.spawner.vmm_of(id)->is_busy = true;
  advance(20min);
  host.spawner.vmm_of(id)->is_busy = false;
  expect_pause_in(5min, id);
}

TEST_F(Expiry, ABusyGuestIsPausedAfterADayWithNoRequest) {
  host.config.idle_pause = 1h;
  restart();
  const std::string id = await(client.create());
  host.spawner.vmm_of(id)->is_busy = true;
  expect_pause_in(24h, id);
  EXPECT_EQ(history_of(id).back(), "pause: it had no request for 24 hours");
}

TEST_F(Expiry, AnIdlePauseThatFailsIsTriedAgainLater) {
  const std::string id = create_with("kept");
  host.spawner.fail_next<protocol::control::Save>("no luck");
  advance(5min);
  expect_pause_in(5min, id);
  EXPECT_EQ(note_of(id), "kept");
}

TEST_F(Expiry, ASandboxWithATtlRunsUntilItIsDeleted) {
  const std::string id = await(client.create({.lifecycle = {.ttl = 20min}}));
  expect_deletion_in(20min, id, "it was idle for ttl_seconds");
  EXPECT_THAT(history_of(id), ElementsAre("create", HasSubstr("delete")));
  EXPECT_EQ(stats().memory_bytes, 0);
}

TEST_F(Expiry, TheLifetimeEndsEvenACommandThatIsRunning) {
  const std::string id = await(client.create({.lifecycle = {.max_lifetime = 90s}}));
  const auto command = awaiting(client.exec(id, "sleep 1000"));
  expect_deletion_in(90s, id, "it reached max_lifetime_seconds");
  EXPECT_THAT(command, fails_with(ErrorKind::kConflict, "max_lifetime_seconds"));
}

TEST_F(Expiry, APausedOrFailedSandboxIsKeptForAWeekAndASnapshotForGood) {
  const std::string paused = create_with("kept");
  const std::string snapshot = await(client.snapshot(paused));
  advance(1h);
  const std::string failed = await(client.create());
  crash_vm(failed);
  expect_deletion_in(std::chrono::days(7) - 1h, paused, "it was not used for 7 days");
  expect_deletion_in(1h, failed, "it was not used for 7 days");
  EXPECT_EQ(note_of(await(client.create({.from_snapshot = snapshot}))), "kept");
}

TEST_F(Expiry, APersistentSandboxIsNeitherPausedNorDeletedButItsForksAre) {
  const std::string id = await(client.create({.lifecycle = {.persistent = true}}));
  const std::string child = await(client.fork(id)).at(0);
  expect_pause_in(5min, child);
  advance(1h);
  EXPECT_EQ(status_of(id), kRunning);
  await(client.pause(id));
  advance(std::chrono::days(400));
  EXPECT_THAT(await(client.list()), ElementsAre(id));
}

TEST_F(Expiry, AnUpdateMovesTheDeadlineButCannotPutItInThePast) {
  const std::string id = await(client.create({.lifecycle = {.ttl = 1h}}));
  advance(10min);
  EXPECT_THAT([&] { update(id, {.max_lifetime = 5min}); },
              fails_with(ErrorKind::kConflict, "would end the sandbox at once"));
  update(id, {.ttl = 30s});
  expect_deletion_in(30s, id, "it was idle for ttl_seconds");
}

TEST_F(Expiry, TimePassesWhileNoAgentRuns) {
  const std::string brief = await(client.create({.lifecycle = {.ttl = 1h}}));
  const std::string longer = await(client.create({.lifecycle = {.ttl = 3h}}));
  host.stop();
  advance(2h);
  host.start();
  EXPECT_FALSE(is_listed(brief));
  expect_deletion_in(1h, longer, "it was idle for ttl_seconds");
}

TEST_F(Expiry, AnAdoptedSandboxCountsAsJustUsed) {
  const std::string id = await(client.create({.lifecycle = {.ttl = 60s}}));
  host.crash();
  advance(2min);
  host.start();
  expect_deletion_in(60s, id, "it was idle for ttl_seconds");
}

}  // namespace
}  // namespace mayfly::agent
