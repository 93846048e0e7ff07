// Each change of a sandbox's status, each refusal, and what happens when a step fails.

#include "base/file.h"
#include "tests/agent/sandbox/fixture.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using tests::fails_with;

namespace control = protocol::control;

class StateMachine : public SandboxFixture {
 protected:
  using enum SandboxStatus;
};

TEST_F(StateMachine, APauseEndsTheVmAndAResumeBringsItsFilesBack) {
  const std::string id = create_with("kept");
  EXPECT_EQ(status_of(id), kRunning);
  EXPECT_EQ(stats().memory_bytes, kKernelBytesPerVm);

  await(client.pause(id));
  EXPECT_EQ(status_of(id), kPaused);
  EXPECT_EQ(host.spawner.vmm_of(id), nullptr);
  EXPECT_EQ(stats().memory_bytes, 0);

  EXPECT_EQ(await(client.resume(id)), std::nullopt);
  EXPECT_EQ(status_of(id), kRunning);
  EXPECT_EQ(note_of(id), "kept");
}

TEST_F(StateMachine, ASecondPauseOrResumeChangesNothing) {
  const std::string id = await(client.create());
  await(client.resume(id));
  await(client.pause(id));
  await(client.pause(id));
  await(client.resume(id));
  await(client.resume(id));
  EXPECT_THAT(history_of(id), ElementsAre("create", "pause: a client asked for that", "resume"));
}

TEST_F(StateMachine, CommandsThatArriveTogetherResumeAPausedSandboxOnce) {
  const std::string id = create_with("kept");
  await(client.pause(id));
  CommandResult one;
  CommandResult other;
  await(both(into(one, client.exec(id, "cat note")), into(other, client.exec(id, "cat", "input"))));
  EXPECT_EQ(one.out, "kept");
  EXPECT_EQ(other.out, "input");
  EXPECT_THAT(history_of(id), ElementsAre("create", HasSubstr("pause"), "resume"));
}

TEST_F(StateMachine, TheGuestIsFrozenForASaveAndThawedAfterIt) {
  const std::string id = await(client.create());
  bool was_frozen = false;
  host.spawner.before_next<control::Save>(
      [&](FakeVmm& vmm) { was_frozen = vmm.guest.is_frozen(); });
  await(client.snapshot(id));
  EXPECT_TRUE(was_frozen);
  EXPECT_FALSE(host.spawner.vmm_of(id)->guest.is_frozen());
  EXPECT_FALSE(host.spawner.vmm_of(id)->guest.is_paused());
}

TEST_F(StateMachine, ADeletionFreesEverythingFromAnyStatus) {
  const std::string running = create_with("a");
  const std::string paused = await(client.fork(running)).at(0);
  const std::string failed = await(client.fork(running)).at(0);
  await(client.pause(paused));
  crash_vm(failed);
  for (const std::string& id : {running, paused, failed}) {
    await(client.remove(id));
    EXPECT_THAT(awaiting(client.status(id)), fails_with(ErrorKind::kNotFound, "no sandbox"));
  }
  EXPECT_EQ(layer_count(), 0);
  EXPECT_EQ(stats().memory_bytes, 0);
  EXPECT_EQ(host.spawner.vmm_of(running), nullptr);
}

TEST_F(StateMachine, AHandleToADeletedSandboxIsRefusedEverything) {
  const std::string id = await(client.create());
  const SandboxHandle handle = await(client.open(id));
  await(client.remove(id));
  const auto is_refused = fails_with(ErrorKind::kNotFound, "has been deleted");
  EXPECT_THAT(awaiting(handle.pause()), is_refused);
  EXPECT_THAT(awaiting(handle.resume()), is_refused);
  EXPECT_THAT(awaiting(handle.snapshot()), is_refused);
  EXPECT_THAT(awaiting(handle.fork({})), is_refused);
  EXPECT_THAT(awaiting(handle.describe_file("note")), is_refused);
  EXPECT_THAT(awaiting(handle.update([](Lifecycle&) {})), is_refused);
  EXPECT_THAT(awaiting(handle.remove("again")), is_refused);
}

TEST_F(StateMachine, ACommandLearnsWhyItsVmEnded) {
  const std::string id = await(client.create());
  const auto sleeping = [&] {
    auto command = awaiting(client.exec(id, "sleep 100"));
    settle();
    return command;
  };
  auto command = sleeping();
  await(client.pause(id));
  EXPECT_THAT(command, fails_with(ErrorKind::kConflict, "was paused"));
  command = sleeping();
  crash_vm(id);
  EXPECT_THAT(command, fails_with(ErrorKind::kGuestFailed, "was lost"));
  await(client.resume(id));
  command = sleeping();
  await(client.remove(id));
  EXPECT_THAT(command, fails_with(ErrorKind::kConflict, "was deleted"));
}

TEST_F(StateMachine, ACommandIsKilledIfItsClientGivesUp) {
  const std::string id = await(client.create());
  std::optional<CommandResult> result;
  const StartedTask command(store_result(client.exec(id, "sleep 100"), result));
  settle();
  EXPECT_EQ(host.spawner.vmm_of(id)->guest.running_programs(), 1);
  command.cancel();
  settle();
  EXPECT_EQ(host.spawner.vmm_of(id)->guest.running_programs(), 0);
}

TEST_F(StateMachine, APauseIsFinishedEvenIfItsClientGivesUp) {
  const std::string id = create_with("kept");
  const StartedTask pause(client.pause(id));
  host.spawner.before_next<control::Save>([&](FakeVmm&) { pause.cancel(); });
  settle();
  EXPECT_EQ(status_of(id), kPaused);
  EXPECT_EQ(note_of(id), "kept");
}

TEST_F(StateMachine, ForksAndSnapshotsShareThePastButNotTheFuture) {
  const std::string parent = create_with("shared");
  const std::string snapshot = await(client.snapshot(parent));
  const auto children = await(client.fork(parent, {.count = 2}));
  await(client.write(parent, "note", "parent"));
  await(client.write(children.at(0), "note", "child"));
  EXPECT_EQ(note_of(parent), "parent");
  await(client.remove(parent));

  EXPECT_EQ(note_of(children.at(0)), "child");
  EXPECT_EQ(note_of(children.at(1)), "shared");
  EXPECT_EQ(note_of(await(client.create({.from_snapshot = snapshot}))), "shared");
  EXPECT_EQ(await(client.run({.from_snapshot = snapshot, .code = "cat note"})).out, "shared");
}

TEST_F(StateMachine, APausedSandboxIsCopiedWithoutBeingResumed) {
  const std::string id = create_with("shared");
  await(client.pause(id));
  const std::size_t layers = layer_count();
  await(client.snapshot(id));
  EXPECT_EQ(layer_count(), layers);
  EXPECT_EQ(note_of(await(client.fork(id)).at(0)), "shared");
  EXPECT_EQ(status_of(id), kPaused);
}

TEST_F(StateMachine, ManySavesAreMergedIntoFewLayers) {
  const std::string id = await(client.create());
  for (std::size_t i = 0; i <= snapshot::kMaxLayers; ++i) {
    await(client.write(id, "note", std::to_string(i)));
    await(client.pause(id));
  }
  EXPECT_LT(layer_count(), 2 * 16);
  EXPECT_EQ(note_of(id), std::to_string(snapshot::kMaxLayers));
}

TEST_F(StateMachine, ACrashWithNoSaveLeavesASandboxThatCanOnlyBeDeleted) {
  const std::string id = create_with("lost");
  host.spawner.vmm_of(id)->panic();
  settle();
  EXPECT_EQ(status_of(id), kFailed);
  EXPECT_THAT(error_of(id), HasSubstr("the guest kernel panicked"));
  EXPECT_EQ(stats().memory_bytes, 0);
  EXPECT_EQ(layer_count(), 0);

  const auto is_refused = fails_with(ErrorKind::kConflict, "has failed: the guest kernel panicked");
  EXPECT_THAT(awaiting(client.resume(id)), is_refused);
  EXPECT_THAT(awaiting(client.pause(id)), is_refused);
  EXPECT_THAT(awaiting(client.snapshot(id)), is_refused);
  EXPECT_THAT(awaiting(client.fork(id)), is_refused);
  EXPECT_THAT(awaiting(client.exec(id, "echo")), is_refused);
  await(client.remove(id));
  EXPECT_THAT(history_of(id), ElementsAre("create", "fail", HasSubstr("delete")));
}

TEST_F(StateMachine, OnlyAnExplicitResumeTakesAFailedSandboxBackToItsLastSave) {
  const std::string id = create_with("saved");
  await(client.remove_snapshot(await(client.snapshot(id))));
  await(client.write(id, "note", "lost"));
  crash_vm(id);
  EXPECT_THAT(awaiting(client.read(id, "note")), fails_with(ErrorKind::kConflict, "last save"));
  EXPECT_THAT(await(client.resume(id)), testing::Optional(HasSubstr("was lost")));
  EXPECT_EQ(note_of(id), "saved");
  EXPECT_EQ(error_of(id), "");
}

TEST_F(StateMachine, AReturnToTheSnapshotOfItsBirthConfinesItAgain) {
  const std::string snapshot = await(client.snapshot(create_with("saved")));
  const std::vector<std::string> writable = {"/tmp"};
  const std::string id = await(client.create({.from_snapshot = snapshot, .writable = writable}));
  crash_vm(id);
  await(client.resume(id));
  EXPECT_EQ(host.spawner.vmm_of(id)->guest.memory.writable, writable);
}

TEST_F(StateMachine, ItRunsOnAfterASaveThatFails) {
  const std::string id = create_with("kept");
  const std::size_t layers = layer_count();
  host.spawner.fail_next<control::Save>("no luck");
  EXPECT_THAT(awaiting(client.pause(id)), fails_with(ErrorKind::kSystem, "no luck"));
  host.spawner.fail_next<control::Save>("no luck");
  EXPECT_THAT(awaiting(client.fork(id)), fails_with(ErrorKind::kSystem, "no luck"));

  EXPECT_THAT(await(client.list()), ElementsAre(id));
  EXPECT_EQ(layer_count(), layers);
  EXPECT_EQ(await(client.exec(id, "cat note")).out, "kept");
  await(client.pause(id));
  EXPECT_EQ(note_of(id), "kept");
}

TEST_F(StateMachine, ACrashDuringASaveKeepsTheSaveBeforeIt) {
  const std::string id = create_with("saved");
  await(client.pause(id));
  await(client.write(id, "note", "lost"));
  host.spawner.before_next<control::Restack>(&FakeVmm::crash);
  EXPECT_THAT(awaiting(client.pause(id)), fails_with(ErrorKind::kGuestFailed, "was lost"));
  EXPECT_EQ(status_of(id), kFailed);
  await(client.resume(id));
  EXPECT_EQ(note_of(id), "saved");
}

TEST_F(StateMachine, AVmmThatStopsAnsweringIsKilled) {
  const std::string id = await(client.create());
  host.spawner.before_next<control::Save>([](FakeVmm& vmm) { vmm.hangs = true; });
  EXPECT_THAT(awaiting(client.pause(id)), fails_with(ErrorKind::kGuestFailed, "stopped answering"));
  EXPECT_EQ(stats().memory_bytes, 0);
  EXPECT_EQ(status_of(id), kFailed);
  EXPECT_EQ(host.spawner.vmm_of(id), nullptr);
}

TEST_F(StateMachine, AGuestThatNeitherFreezesNorThawsHasFailed) {
  const std::string id = await(client.create());
  host.spawner.vmm_of(id)->guest.hangs = true;
  EXPECT_THAT(awaiting(client.pause(id)), fails_with(ErrorKind::kGuestFailed, "did not answer"));
  EXPECT_EQ(status_of(id), kFailed);
}

TEST_F(StateMachine, ItStaysPausedAfterAResumeThatFails) {
  const std::string id = create_with("kept");
  await(client.pause(id));
  // The pool's restore comes first.
  settle();
  host.spawner.fail_next<control::Restore>("no luck");
  EXPECT_THAT(awaiting(client.resume(id)), fails_with(ErrorKind::kSystem, "no luck"));
  host.spawner.before_next<control::Connect>(&FakeVmm::crash);
  EXPECT_THAT(awaiting(client.resume(id)), fails_with(ErrorKind::kGuestFailed, "was lost"));
  EXPECT_EQ(stats().memory_bytes, 0);
  EXPECT_EQ(status_of(id), kPaused);
  EXPECT_EQ(note_of(id), "kept");
}

TEST_F(StateMachine, ACreationThatFailsLeavesNothing) {
  await(client.remove(await(client.create())));
  host.spawner.fail_next<control::Outlive>("no luck");
  EXPECT_THAT(awaiting(client.create()), fails_with(ErrorKind::kSystem, "no luck"));
  EXPECT_THAT(await(client.list()), IsEmpty());
  EXPECT_EQ(stats().memory_bytes, 0);
  EXPECT_EQ(layer_count(), 0);
}

TEST_F(StateMachine, AForkMakesAllItsChildrenOrNone) {
  const std::string parent = create_with("kept");
  host.spawner.fail_next<control::Restore>("no luck");
  EXPECT_THAT(awaiting(client.fork(parent, {.count = 3})),
              fails_with(ErrorKind::kSystem, "no luck"));
  EXPECT_THAT(await(client.list()), ElementsAre(parent));
  EXPECT_EQ(stats().memory_bytes, kKernelBytesPerVm);
  EXPECT_EQ(note_of(parent), "kept");
}

TEST_F(StateMachine, ADamagedLayerIsFoundBeforeAVmRunsOnIt) {
  const std::string id = create_with("kept");
  await(client.pause(id));
  host.stop();
  for (const Path& file : std::filesystem::directory_iterator(host.config.state_dir / "layers")) {
    if (file.extension() == ".disk") {
      base::write_all(base::open_file(file, O_WRONLY).get(), "damage", "a layer");
    }
  }
  host.start();
  EXPECT_THAT(awaiting(client.resume(id)), fails_with(ErrorKind::kCorrupt, ".disk"));
  EXPECT_EQ(status_of(id), kPaused);
}

}  // namespace
}  // namespace mayfly::agent
