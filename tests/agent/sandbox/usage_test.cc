// Metrics, the report on the disk, following the audit log, and guests' clocks.

#include "agent/sandbox/guest_clocks.h"
#include "tests/agent/sandbox/fixture.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using testing::ElementsAre;
using tests::fails_with;

class Measuring : public SandboxFixture {
 protected:
  SandboxMetrics metrics_of(const std::string& id) {
    RequestContext context = await(client.authenticate());
    return await(host.service().metrics(context, id));
  }

  std::vector<MeasuredSandbox> all_metrics(const TestClient& reader,
                                           std::optional<std::string> tenant = {}) {
    RequestContext context = await(reader.authenticate());
    std::vector<MeasuredSandbox> all;
    await(host.service().usage(context).metrics(std::move(tenant), [&](const auto& batch) {
      all.insert(all.end(), batch.begin(), batch.end());
      return sleep_for({});
    }));
    return all;
  }

  DiskReport disk(const TestClient& reader, std::optional<std::string> tenant = {}) {
    RequestContext context = await(reader.authenticate());
    return await(host.service().usage(context).disk(std::move(tenant)));
  }

  std::uint64_t layer_bytes() {
    settle();
    std::uint64_t bytes = 0;
    for (const Path& file : std::filesystem::directory_iterator(host.config.state_dir / "layers")) {
      bytes += space_of_file(file);
    }
    return bytes;
  }

  void work(const std::string& id, std::chrono::seconds time) {
    host.spawner.vmm_of(id)->cpu_time += time;
  }
};

TEST_F(Measuring, CpuTimeLastsThroughPausesRestartsAdoptionAndFailure) {
  const std::string id = create_with("a");
  work(id, 1s);
  await(client.pause(id));
  EXPECT_EQ(metrics_of(id).cpu_time, 1s);
  await(client.resume(id));
  work(id, 2s);
  restart();
  EXPECT_EQ(metrics_of(id).cpu_time, 3s);

  await(client.resume(id));
  work(id, 4s);
  await(client.snapshot(id));
  work(id, 8s);
  host.crash();
  host.start();
  ASSERT_EQ(status_of(id), SandboxStatus::kRunning);
  EXPECT_EQ(metrics_of(id).cpu_time, 15s);

  crash_vm(id);
  restart();
  await(client.resume(id));
  work(id, 16s);
  EXPECT_EQ(metrics_of(id).cpu_time, 31s);
}

TEST_F(Measuring, CountersAreStoredWhileASandboxWorksUnasked) {
  const std::string id = await(client.create({.lifecycle = {.persistent = true}}));
  work(id, 30s);
  advance(2min);
  host.crash();
  crash_vm(id);
  host.start();
  EXPECT_EQ(metrics_of(id).cpu_time, 30s);
}

TEST_F(Measuring, AForkStartsItsOwnCounters) {
  const std::string id = create_with("a");
  work(id, 5s);
  EXPECT_EQ(metrics_of(await(client.fork(id)).at(0)).cpu_time, 0s);
  EXPECT_EQ(metrics_of(id).cpu_time, 5s);
}

TEST_F(Measuring, MemoryIsWhatAdmissionMeasures) {
  const std::string id = create_with("a");
  const std::uint64_t before = metrics_of(id).memory_bytes;
  host.spawner.vmm_of(id)->private_bytes += 3 * base::kMiB;
  EXPECT_EQ(metrics_of(id).memory_bytes, before + 3 * base::kMiB);
  EXPECT_EQ(all_metrics(client).at(0).metrics.memory_bytes, before + 3 * base::kMiB);
}

TEST_F(Measuring, NeitherKeepsASandboxAwakeNorWakesIt) {
  const std::string id = create_with("a");
  for (int minute = 0; minute < 7; ++minute) {
    metrics_of(id);
    all_metrics(client);
    advance(1min);
  }
  EXPECT_THAT(history_of(id), ElementsAre("create", "pause: it was idle"));
  EXPECT_EQ(metrics_of(id).memory_bytes, 0U);
  EXPECT_EQ(metrics_of(id).disk_bytes, layer_bytes());
}

TEST_F(Measuring, ATenantSeesOnlyItsOwnAndTheOperatorsLooksAreRecordedOnceAMinute) {
  const TestClient acme = TestClient::of_tenant(host, "acme");
  const std::string theirs = await(acme.create({.metadata = {{"a", std::string(9000, 'x')}}}));
  const std::string ours = create_with("a");
  await(acme.create({.hidden = true}));

  const std::vector<MeasuredSandbox> seen = all_metrics(acme);
  ASSERT_EQ(seen.size(), 1U);
  EXPECT_EQ(seen[0].id, theirs);
  EXPECT_EQ(seen[0].labels.size(), MeasuredSandbox::kMaxLabelBytes);
  EXPECT_EQ(disk(acme).items.size(), 1U);
  EXPECT_EQ(disk(acme).kinds.size(), 3U);
  EXPECT_EQ(disk(acme).free_bytes, std::nullopt);

  for (int look = 0; look < 4; ++look) {
    EXPECT_EQ(all_metrics(client, "*").size(), 3U);
    EXPECT_THAT([&] { all_metrics(acme, "*"); }, fails_with(ErrorKind::kForbidden, ""));
    advance(25s);
  }
  EXPECT_EQ(audit_records(client, {.tenant = "default", .actions = {"operator"}}).size(), 2U);
  EXPECT_THAT([&] { disk(acme, "default"); }, fails_with(ErrorKind::kForbidden, ""));
  RequestContext context = await(acme.authenticate());
  EXPECT_THAT(awaiting(host.service().metrics(context, ours)),
              fails_with(ErrorKind::kNotFound, ""));
}

TEST_F(Measuring, SharedLayersCountOnceAndFreeableIsWhatDeletingFrees) {
  const std::string id = create_with(std::string(100'000, 'a'));
  const std::string snapshot = await(client.snapshot(id));
  await(client.write(id, "more", std::string(200'000, 'b')));
  const std::string child = await(client.fork(id)).at(0);
  await(client.pause(id));
  await(client.pause(child));

  const DiskReport report = disk(client, "*");
  const std::uint64_t all = layer_bytes();
  EXPECT_EQ(
      report.kinds.at(DiskKind::kSnapshots).bytes + report.kinds.at(DiskKind::kSandboxes).bytes,
      all);
  EXPECT_GT(report.kinds.at(DiskKind::kSnapshots).bytes, 100'000U);
  // The sandbox has been saved again, so the snapshot has only its state file to itself.
  const std::uint64_t state_bytes =
      host.agent().host().snapshots.find(the_operator(), snapshot).stack.state->bytes();
  EXPECT_EQ(report.kinds.at(DiskKind::kSnapshots).freeable_bytes, state_bytes);
  EXPECT_GT(report.kinds.at(DiskKind::kAuditLog).bytes, 0U);
  EXPECT_GT(report.kinds.at(DiskKind::kBuiltInTemplates).bytes, 0U);

  const auto item = std::ranges::find(report.items, child, &DiskReport::Item::id);
  EXPECT_LT(item->freeable_bytes, item->bytes);
  await(client.remove(child));
  EXPECT_EQ(all - layer_bytes(), item->freeable_bytes);
  await(client.remove(id));
  EXPECT_EQ(all - layer_bytes(), report.kinds.at(DiskKind::kSandboxes).freeable_bytes);
  EXPECT_EQ(disk(client).kinds.at(DiskKind::kSnapshots).freeable_bytes, layer_bytes());
}

TEST_F(Measuring, AFollowerGetsEachRecordOnceUntilItsKeyIsRevoked) {
  const TestClient acme = TestClient::of_tenant(host, "acme", {Scope::kSandboxes, Scope::kAdmin});
  const std::string id = await(acme.create());
  RequestContext context = await(acme.authenticate());
  const AuditHandle audit = host.service().audit(context);
  std::vector<std::string> actions;
  const AuditHandle::Records note = [&](const std::vector<std::string>& batch) {
    for (const std::string& text : batch) {
      actions.push_back(base::Value::parse_json(text, "a record")["action"].string());
    }
    return sleep_for({});
  };
  EXPECT_THAT(awaiting(audit.follow({.tenant = "acme", .after = 999}, note)),
              fails_with(ErrorKind::kConflict, "no record 999"));

  const StartedTask following =
      host.start_request(audit.follow({.tenant = "acme", .actions = {"sandbox"}}, note));
  await(client.create());
  await(acme.pause(id));
  advance(1s);
  RequestContext operators = await(client.authenticate());
  const KeysHandle keys = await(host.service().keys(operators));
  await(keys.revoke(context.caller.key_id));
  await(client.remove(id));
  EXPECT_THAT([&] { following.get(); }, fails_with(ErrorKind::kUnauthorized, "revoked"));
  EXPECT_THAT(actions, ElementsAre("sandbox.create", "sandbox.pause"));
}

TEST_F(Measuring, RunningGuestsGetTheTimeAgainAndOneThatHangsHoldsNoneUp) {
  const std::string paused = create_with("a");
  await(client.pause(paused));
  std::vector<std::string> ids = {create_with("b"), create_with("c")};
  std::ranges::sort(ids);
  host.spawner.vmm_of(ids[0])->guest.hangs = true;
  CommandResult result;
  const StartedTask call = host.start_request(into(result, client.run({.code = "sleep 20"})));
  advance(10s);

  const base::WallTime jumped_at = Clock::wall();
  await(set_guest_clocks(host.agent().host()));
  EXPECT_LT(Clock::wall() - jumped_at, 1s);
  EXPECT_EQ(
      std::ranges::count_if(host.spawner.vmms(),
                            [&](const auto& vmm) { return vmm->guest.woken_at >= jumped_at; }),
      2);
  EXPECT_GE(await(client.describe(ids[1])).idle_time, 10s);
  call.get();
  advance(2min);
  EXPECT_EQ(status_of(ids[0]), SandboxStatus::kRunning);
  EXPECT_EQ(status_of(paused), SandboxStatus::kPaused);
}

}  // namespace
}  // namespace mayfly::agent
