// What an agent makes of the sandboxes that the last one left, whether that stopped or crashed.

#include "tests/agent/sandbox/fixture.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using testing::ElementsAre;
using testing::HasSubstr;
using tests::fails_with;

namespace control = protocol::control;

class Recovery : public SandboxFixture {
 protected:
  using enum SandboxStatus;

  /// Kills the agent while a VMM serves the first request of this type that `task` leads to.
  template <typename Request>
  void crash_agent_at(Task<> task) {
    bool has_come = false;
    host.spawner.before_next<Request>([&](FakeVmm&) { has_come = true; });
    host.start_request(std::move(task));
    run_until([&] { return has_come; });
    host.crash();
  }
};

TEST_F(Recovery, AStopPausesWhatRunsAndKeepsAllElse) {
  const std::string running = create_with("running");
  const std::string snapshot = await(client.snapshot(create_with("snapshot")));
  const std::string failed = await(client.create());
  crash_vm(failed);
  host.stop();
  EXPECT_THAT(host.spawner.vmms(), testing::IsEmpty());

  host.start();
  EXPECT_EQ(status_of(running), kPaused);
  EXPECT_THAT(history_of(running), ElementsAre("create", "pause: the agent stopped"));
  EXPECT_EQ(note_of(running), "running");
  EXPECT_EQ(note_of(await(client.create({.from_snapshot = snapshot}))), "snapshot");
  EXPECT_EQ(status_of(failed), kFailed);
  EXPECT_THAT(error_of(failed), HasSubstr("was lost"));
}

TEST_F(Recovery, AVmThatAStopCannotPauseWaitsForTheNextAgent) {
  const std::string id = create_with("kept");
  host.spawner.fail_next<control::Save>("no luck");
  restart();
  EXPECT_EQ(status_of(id), kRunning);
  EXPECT_EQ(note_of(id), "kept");
}

TEST_F(Recovery, TheNextAgentAdoptsAVmWithItsUnsavedWork) {
  const std::string id = create_with("unsaved");
  const auto vmm = host.spawner.vmm_of(id);
  host.crash();
  EXPECT_TRUE(vmm->guest.is_paused());
  advance(host.config.idle_pause - 1s);

  host.start();
  EXPECT_EQ(host.spawner.vmm_of(id), vmm);
  EXPECT_EQ(stats().memory_bytes, kKernelBytesPerVm);
  EXPECT_EQ(await(client.exec(id, "cat note")).out, "unsaved");
  await(client.pause(id));
  EXPECT_EQ(note_of(id), "unsaved");
}

TEST_F(Recovery, AVmThatNoAgentAdoptsSavesItself) {
  const std::string id = create_with("unsaved");
  host.crash();
  advance(host.config.idle_pause);
  EXPECT_EQ(host.spawner.vmm_of(id), nullptr);

  host.start();
  EXPECT_THAT(history_of(id), ElementsAre("create", "pause: no agent was running"));
  EXPECT_EQ(note_of(id), "unsaved");
}

TEST_F(Recovery, ASaveThatAVmMadeAloneIsMadeAgainBeforeItIsForked) {
  const std::string id = create_with("unsaved");
  host.crash();
  advance(host.config.idle_pause);
  host.start();

  bool was_frozen = false;
  host.spawner.before_next<control::Save>(
      [&](FakeVmm& vmm) { was_frozen = vmm.guest.is_frozen(); });
  EXPECT_EQ(note_of(await(client.fork(id)).at(0)), "unsaved");
  EXPECT_TRUE(was_frozen);
  EXPECT_EQ(status_of(id), kPaused);
}

TEST_F(Recovery, AVmThatEndedWithNoAgentHasFailed) {
  const std::string id = create_with("saved");
  await(client.pause(id));
  await(client.write(id, "note", "lost"));
  host.crash();
  crash_vm(id);

  host.start();
  EXPECT_EQ(status_of(id), kFailed);
  EXPECT_EQ(await(client.resume(id)), "its VM ended while no agent was running");
  EXPECT_EQ(note_of(id), "saved");
}

TEST_F(Recovery, AVmThatCannotBeAdoptedIsKilled) {
  const std::string id = await(client.create());
  host.crash();
  host.spawner.fail_next<control::Restack>("no luck");
  host.start();
  EXPECT_EQ(error_of(id), "it could not be adopted: no luck");
  EXPECT_EQ(host.spawner.vmm_of(id), nullptr);
  EXPECT_EQ(stats().memory_bytes, 0);
}

TEST_F(Recovery, ASaveThatWasNeverRecordedIsTakenUpWithItsVm) {
  const std::string id = create_with("unrecorded");
  crash_agent_at<control::Restack>(client.pause(id));
  host.start();
  EXPECT_EQ(host.spawner.vmm_of(id)->saves(), 1);
  EXPECT_EQ(await(client.exec(id, "cat note")).out, "unrecorded");
  restart();
  EXPECT_EQ(note_of(id), "unrecorded");
}

TEST_F(Recovery, ASaveThatWasNeverRecordedIsFoundUnderTheFinalOne) {
  const std::string id = create_with("unrecorded");
  crash_agent_at<control::Restack>(client.pause(id));
  advance(host.config.idle_pause);
  host.start();
  EXPECT_EQ(status_of(id), kPaused);
  EXPECT_EQ(note_of(id), "unrecorded");
}

TEST_F(Recovery, AVmThatNoRecordNamesIsKilledAndItsFilesAreRemoved) {
  const std::string id = create_with("kept");
  await(client.pause(id));
  const std::size_t layers = layer_count();
  std::optional<std::string> failure;
  crash_agent_at<control::Connect>(into(failure, client.resume(id)));
  const auto left = host.spawner.vmms();
  ASSERT_EQ(left.size(), 1);

  host.start();
  EXPECT_FALSE(left.at(0)->is_alive());
  EXPECT_EQ(status_of(id), kPaused);
  EXPECT_EQ(layer_count(), layers);
}

TEST_F(Recovery, AdoptedVmsCountAgainstTheirTenantEvenBeyondItsAllowance) {
  const std::string first = await(client.create());
  const std::string second = await(client.create());
  host.crash();
  host.config.allowance.sandboxes = 1;
  host.start();
  EXPECT_EQ(stats().sandboxes[kRunning], 2);
  await(client.pause(first));
  EXPECT_THAT(awaiting(client.resume(first)), fails_with(ErrorKind::kOverLimit, "no more than 1"));
  await(client.pause(second));
  await(client.resume(first));
}

TEST_F(Recovery, AnotherAgentOnTheMachineIsNotDisturbed) {
  TestAgent other_host;
  const TestClient other(other_host);
  const std::string theirs = await(other.create());
  const std::string ours = await(client.create());
  host.crash();
  EXPECT_EQ(await(other.exec(theirs, "echo here")).out, "here\n");
  host.start();
  EXPECT_THAT(await(client.list()), ElementsAre(ours));
  EXPECT_THAT(await(other.list()), ElementsAre(theirs));
}

}  // namespace
}  // namespace mayfly::agent
