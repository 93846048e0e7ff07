// Sandboxes that move between the hosts of a fleet, with no VM and no server.

#include "tests/agent/fleet/test_fleet.h"
#include "tests/support/errors.h"

namespace mayfly::agent::fleet {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Pair;
using tests::fails_with;

/// As `mayfly resume --host NAME` does when it asks that host.
Task<std::optional<std::string>> resume_on(TestAgent& host, std::string id) {
  const TestClient client(host);
  RequestContext context = co_await client.authenticate();
  context.wanted_host = host.fleet_config.value().host_name;
  const SandboxHandle sandbox = co_await host.service().open(context, id, Intent::kResume);
  co_return co_await sandbox.resume();
}

Task<> try_resume_on(TestAgent& host, std::string id, bool& has_resumed) {
  std::optional<std::string> why_failed;
  const Failure failure = co_await failure_of(into(why_failed, resume_on(host, id)));
  has_resumed = !failure;
  EXPECT_TRUE(!failure || failure->kind() == ErrorKind::kBusy) << failure->what();
}

/// The host that a request is forwarded to. Empty if it is served where it was made.
template <typename T>
std::string forwarded_to(Task<T> request) {
  try {
    await(std::move(request));
  } catch (const ServedElsewhere& elsewhere) {
    return elsewhere.host_name;
  }
  return "";
}

std::unique_ptr<FleetHandle> admin_of(TestAgent& host) {
  RequestContext context = await(TestClient(host).authenticate());
  return await(host.service().fleet(context, std::nullopt));
}

class TwoHosts : public testing::Test {
 protected:
  /// A running sandbox on a, whose /workspace/note holds `note`.
  std::string create_with(const std::string& note, NewSandbox wanted = {}) {
    const std::string id = await(on_a.create(std::move(wanted)));
    await(on_a.write(id, "/workspace/note", note));
    return id;
  }

  /// Its save in S3 says "saved", and its running VM says "unsaved".
  std::string create_with_unsaved_work() {
    const std::string id = create_with("saved");
    await(on_a.pause(id));
    await(on_a.write(id, "/workspace/note", "unsaved"));
    advance(1s);
    return id;
  }

  static void outlast_lease() { advance(TestFleet::kLease + 2s); }

  TestFleet fleet;
  TestAgent& a = fleet.join("a");
  TestAgent& b = fleet.join("b");
  TestClient on_a{a};
  TestClient on_b{b};
};

TEST_F(TwoHosts, ListEachOthersSandboxesAndForwardRequestsForThem) {
  const std::string first = await(on_a.create());
  advance(1s);
  const std::string second = await(on_b.create());

  EXPECT_THAT(await(on_a.list()), ElementsAre(first, second));
  EXPECT_THAT(await(on_b.list()), ElementsAre(first, second));
  EXPECT_EQ(forwarded_to(on_b.exec(first, "echo")), "a");
  EXPECT_EQ(forwarded_to(on_a.describe(second)), "b");
  EXPECT_EQ(forwarded_to(on_a.exec(first, "echo")), "");
}

TEST_F(TwoHosts, ForwardRequestsForMetricsWhoseCountersMoveWithTheSandbox) {
  const std::string id = await(on_a.create());
  a.spawner.vmm_of(id)->cpu_time += 3s;
  RequestContext context = await(on_b.authenticate());
  EXPECT_EQ(forwarded_to(b.service().metrics(context, id)), "a");
  EXPECT_THAT(b.service().other_hosts(), ElementsAre("a"));

  await(on_a.pause(id));
  await(resume_on(b, id));
  b.spawner.vmm_of(id)->cpu_time += 1s;
  EXPECT_EQ(await(b.service().metrics(context, id)).cpu_time, 4s);
}

TEST_F(TwoHosts, HideATenantsSandboxFromOtherTenantsOnEveryHost) {
  const std::string id = await(TestClient::of_tenant(a, "owner").create());
  const TestClient stranger = TestClient::of_tenant(b, "stranger");

  EXPECT_THAT(await(stranger.list()), IsEmpty());
  EXPECT_THAT([&] { await(stranger.describe(id)); },
              fails_with(ErrorKind::kNotFound, "no sandbox"));
  EXPECT_THAT([&] { await(stranger.remove(id)); }, fails_with(ErrorKind::kNotFound, "no sandbox"));
  EXPECT_THAT([&] { await(stranger.resume(id)); }, fails_with(ErrorKind::kNotFound, "no sandbox"));
}

TEST_F(TwoHosts, ResumeOnOneASandboxThatWasPausedOnTheOther) {
  const std::string id = create_with("from a", {.env = {{"TOKEN", "swordfish"}}});
  await(on_a.pause(id));
  EXPECT_THAT(fleet.etcd.get("/mayfly/sandbox/" + id),
              testing::AllOf(HasSubstr(R"("status":"paused")"), Not(HasSubstr("swordfish"))));

  EXPECT_EQ(await(resume_on(b, id)), std::nullopt);
  EXPECT_EQ(await(on_b.read(id, "/workspace/note")), "from a");
  EXPECT_THAT(await(on_b.exec(id, "printenv TOKEN")).out, HasSubstr("swordfish"));
  EXPECT_EQ(forwarded_to(on_a.exec(id, "echo")), "b");
  advance(1s);
  EXPECT_EQ(await(on_a.stats()).sandboxes.at(SandboxStatus::kPaused), 0U);

  await(on_b.write(id, "/workspace/note", "from b"));
  await(on_b.pause(id));
  await(resume_on(a, id));
  EXPECT_EQ(await(on_a.read(id, "/workspace/note")), "from b");
}

TEST_F(TwoHosts, LeaveARunningSandboxWhereItIs) {
  const std::string id = create_with("running");
  EXPECT_EQ(forwarded_to(resume_on(b, id)), "a");
  EXPECT_FALSE(b.spawner.vmm_of(id));
}

TEST_F(TwoHosts, KeepASandboxOnItsHostIfItsFilesInS3AreDamaged) {
  const std::string id = create_with("intact");
  await(on_a.pause(id));
  for (auto& [path, bytes] : fleet.objects) {
    bytes.back() ^= 1;
  }
  EXPECT_THAT([&] { await(resume_on(b, id)); }, fails_with(ErrorKind::kCorrupt, "in S3"));
  EXPECT_EQ(await(on_a.read(id, "/workspace/note")), "intact");
}

TEST_F(TwoHosts, ShareSnapshots) {
  const std::string snapshot = await(on_a.snapshot(create_with("copied")));
  a.stop();

  const std::string copy = await(on_b.create({.from_snapshot = snapshot}));
  EXPECT_EQ(await(on_b.read(copy, "/workspace/note")), "copied");
  EXPECT_GT(await(on_b.stats()).fetched_bytes, 0U);
}

TEST_F(TwoHosts, GetWhatAThirdHadBeforeItJoined) {
  TestAgent& c = fleet.add("c");
  const TestClient on_c(c);
  const std::string id = await(on_c.create());
  await(on_c.write(id, "/workspace/note", "older than the fleet"));
  await(on_c.snapshot(id));
  fleet.join("c");

  EXPECT_EQ(await(on_a.stats()).snapshots, 1U);
  await(resume_on(a, id));
  EXPECT_EQ(await(on_a.read(id, "/workspace/note")), "older than the fleet");
}

TEST_F(TwoHosts, ADrainMovesPersistentSandboxesAndSendsNewOnesElsewhere) {
  const std::string running = create_with("running", {.lifecycle = {.persistent = true}});
  const std::string paused = create_with("paused", {.lifecycle = {.persistent = true}});
  const std::string passing = create_with("passing");
  await(on_a.pause(paused));

  const FleetHandle::Drained drained = await(admin_of(a)->drain());
  EXPECT_THAT(drained.failures, IsEmpty());
  EXPECT_THAT(drained.moved, testing::UnorderedElementsAre(Pair(running, "b"), Pair(paused, "b")));
  EXPECT_EQ(await(on_b.status(running)), SandboxStatus::kRunning);
  EXPECT_EQ(await(on_b.status(paused)), SandboxStatus::kPaused);
  EXPECT_EQ(await(on_b.read(running, "/workspace/note")), "running");
  EXPECT_FALSE(a.spawner.vmm_of(running));
  EXPECT_EQ(await(on_a.read(passing, "/workspace/note")), "passing");

  EXPECT_EQ(forwarded_to(on_a.create()), "b");
  await(admin_of(a)->stop_draining());
  EXPECT_EQ(forwarded_to(on_a.create()), "");
}

TEST_F(TwoHosts, ADrainThatCannotReachThePeerLosesNothing) {
  const std::string id = create_with("stays", {.lifecycle = {.persistent = true}});
  fleet.isolate("b");

  const FleetHandle::Drained drained = await(admin_of(a)->drain());
  EXPECT_THAT(drained.failures, ElementsAre(Pair(id, HasSubstr("no route"))));
  EXPECT_EQ(await(on_a.read(id, "/workspace/note")), "stays");
}

TEST_F(TwoHosts, APausedSandboxOfAHostThatLostItsLeaseMovesWithItsNextUse) {
  const std::string id = create_with("paused");
  await(on_a.pause(id));
  fleet.isolate("a");
  outlast_lease();

  EXPECT_EQ(admin_of(b)->hosts().size(), 1U);
  EXPECT_EQ(await(on_b.read(id, "/workspace/note")), "paused");
  EXPECT_THAT([&] { await(on_a.resume(id)); }, fails_with(ErrorKind::kBusy, "needs etcd"));
  EXPECT_FALSE(a.spawner.vmm_of(id));
}

TEST_F(TwoHosts, ARunningSandboxFailsOverToItsLastSaveOnlyWhenAClientNamesAHost) {
  const std::string id = create_with_unsaved_work();
  fleet.isolate("a");
  outlast_lease();

  const SandboxInfo stranded = await(on_b.describe(id));
  EXPECT_EQ(stranded.status, SandboxStatus::kFailed);
  EXPECT_EQ(stranded.error, "its host, a, has stopped answering");
  EXPECT_THAT([&] { await(on_b.exec(id, "echo")); },
              fails_with(ErrorKind::kConflict, "has failed"));
  EXPECT_THAT([&] { await(on_b.resume(id)); }, fails_with(ErrorKind::kConflict, "--host NAME"));

  EXPECT_EQ(await(resume_on(b, id)), "its host, a, stopped answering");
  EXPECT_EQ(await(on_b.read(id, "/workspace/note")), "saved");

  fleet.mend();
  advance(5s);
  EXPECT_FALSE(a.spawner.vmm_of(id));
  EXPECT_EQ(forwarded_to(on_a.exec(id, "echo")), "b");
}

TEST_F(TwoHosts, AHostThatLostOnlyItsLeaseKeepsItsRunningSandbox) {
  const std::string id = create_with_unsaved_work();
  fleet.cut_off_from_etcd("a");
  outlast_lease();

  EXPECT_THAT([&] { await(resume_on(b, id)); },
              fails_with(ErrorKind::kConflict, "still takes connections"));
  EXPECT_EQ(await(on_a.read(id, "/workspace/note")), "unsaved");
  EXPECT_THAT([&] { await(on_a.pause(id)); }, fails_with(ErrorKind::kBusy, "needs etcd"));

  fleet.mend();
  advance(5s);
  await(on_a.pause(id));
  await(resume_on(b, id));
  EXPECT_EQ(await(on_b.read(id, "/workspace/note")), "unsaved");
}

TEST_F(TwoHosts, AStoppedHostsSandboxCannotBeResumedFromAnOlderSave) {
  const std::string id = create_with_unsaved_work();
  a.stop();
  fleet.isolate("a");
  EXPECT_THAT([&] { await(resume_on(b, id)); }, fails_with(ErrorKind::kConflict, "has failed"));

  fleet.mend();
  a.start();
  advance(1s);
  await(resume_on(b, id));
  EXPECT_EQ(await(on_b.read(id, "/workspace/note")), "unsaved");
}

TEST_F(TwoHosts, ASandboxThatWasDeletedWhileItsHostWasAwayEndsWhenThatIsBack) {
  const std::string id = create_with("doomed");
  fleet.isolate("a");
  outlast_lease();
  await(on_b.remove(id));
  EXPECT_THAT(await(on_b.list()), IsEmpty());

  fleet.mend();
  advance(5s);
  EXPECT_FALSE(a.spawner.vmm_of(id));
  EXPECT_THAT(await(on_a.list()), IsEmpty());
}

TEST_F(TwoHosts, OnlyOneOfTwoDeletesOfADeadHostsSandboxSucceedsAndIsAudited) {
  const std::string id = create_with("doomed");
  fleet.isolate("a");
  outlast_lease();

  Failure one;
  Failure other;
  // Both queue behind this request to etcd and share the next, so both still see the record.
  await(both(b.service().catch_up(),
             both(attempt(on_b.remove(id), one), attempt(on_b.remove(id), other))));
  ASSERT_NE(one.has_value(), other.has_value());
  const base::Error& refusal = one ? *one : *other;
  EXPECT_EQ(refusal.kind(), ErrorKind::kNotFound);
  EXPECT_THAT(refusal.what(), HasSubstr("has been deleted"));

  std::vector<std::string> audited;
  RequestContext context = await(on_b.authenticate());
  await(b.service().audit(context).search({kOperatorTenant, id}, [&](const auto& batch) {
    audited.insert(audited.end(), batch.begin(), batch.end());
    return sleep_for({});
  }));
  EXPECT_THAT(audited, ElementsAre(HasSubstr("sandbox.delete")));
}

TEST_F(TwoHosts, ASandboxExpiresWhileEtcdIsOutOfReachAndItsRecordGoesLater) {
  const std::string id = create_with("brief", {.lifecycle = {.ttl = 5s}});
  fleet.cut_off_from_etcd("a");
  outlast_lease();
  EXPECT_FALSE(a.spawner.vmm_of(id));
  EXPECT_THAT(await(on_b.list()), ElementsAre(id));

  fleet.mend();
  advance(5s);
  EXPECT_THAT(await(on_b.list()), IsEmpty());
}

/// The taker's head start grows, so that the owner's resume meets each stage of the take-over.
TEST_F(TwoHosts, ThatRaceForASandboxNeverBothRunIt) {
  const std::string id = create_with("contested");
  TestAgent* owner = &a;
  TestAgent* taker = &b;
  int moves = 0;
  int stays = 0;
  for (int head_start = 0; moves < 3; head_start += 1 + head_start / 8) {
    await(TestClient(*owner).pause(id));
    advance(1s);
    bool has_moved = false;
    bool has_stayed = false;
    const StartedTask taking(try_resume_on(*taker, id, has_moved));
    for (int steps = 0; steps < head_start; ++steps) {
      step();
    }
    await(try_resume_on(*owner, id, has_stayed));
    taking.get();

    ASSERT_NE(has_moved, has_stayed) << "with a head start of " << head_start;
    if (has_moved) {
      std::swap(owner, taker);
    }
    ++(has_moved ? moves : stays);
    ASSERT_FALSE(taker->spawner.vmm_of(id));
    EXPECT_EQ(await(TestClient(*owner).read(id, "/workspace/note")), "contested");
    EXPECT_EQ(forwarded_to(TestClient(*taker).exec(id, "echo")), owner->fleet_config->host_name);
  }
  EXPECT_GT(stays, 0);
}

TEST_F(TwoHosts, ThatBothTakeASandboxFromAThirdLeaveOneWinner) {
  const TestClient on_c(fleet.join("c"));
  const std::string id = await(on_c.create());
  await(on_c.pause(id));

  bool a_has_it = false;
  bool b_has_it = false;
  await(both(try_resume_on(a, id, a_has_it), try_resume_on(b, id, b_has_it)));
  ASSERT_NE(a_has_it, b_has_it);
  advance(1s);
  TestAgent& loser = a_has_it ? b : a;
  EXPECT_FALSE(loser.spawner.vmm_of(id));
  EXPECT_EQ(await(TestClient(loser).stats()).sandboxes.at(SandboxStatus::kPaused), 0U);
  EXPECT_EQ(forwarded_to(on_c.exec(id, "echo")), a_has_it ? "a" : "b");
}

TEST(Fleets, CountATenantsRunningSandboxesOnAllHosts) {
  Config config = test_config();
  config.allowance.sandboxes = 1;
  TestFleet fleet;
  const TestClient on_a = TestClient::of_tenant(fleet.join("a", config), "tenant");
  const TestClient on_b = TestClient::of_tenant(fleet.join("b", config), "tenant");

  const std::string id = await(on_a.create());
  EXPECT_THAT([&] { await(on_b.create()); }, fails_with(ErrorKind::kOverLimit, "sandbox"));
  await(on_a.pause(id));
  EXPECT_EQ(forwarded_to(on_b.create()), "");
}

TEST(Fleets, DoNotLetAHostRunOnItsOwnOnceItHasJoined) {
  TestFleet fleet;
  TestAgent& host = fleet.join("a");
  host.stop();
  host.fleet_config.reset();
  EXPECT_THAT([&] { host.start(); }, fails_with(ErrorKind::kConflict, "belongs to a fleet"));
}

}  // namespace
}  // namespace mayfly::agent::fleet
