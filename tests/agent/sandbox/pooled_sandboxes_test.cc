// Sandboxes whose VMs come from the pool.

#include "tests/agent/sandbox/fixture.h"

namespace mayfly::agent {
namespace {

using testing::IsEmpty;

class PooledSandbox : public SandboxFixture {
 protected:
  /// Waits for the pool to refill, and fails unless the sandbox then gets a VM that was waiting.
  std::string create_from_pool(NewSandbox wanted = {}) {
    advance(Pool::kRefillDelay);
    const auto waiting = unwoken_vms();
    std::string id = await(client.create(std::move(wanted)));
    EXPECT_THAT(waiting, testing::Contains(host.spawner.vmm_of(id)));
    return id;
  }

  std::vector<std::shared_ptr<FakeVmm>> unwoken_vms() const {
    auto all = host.spawner.vmms();
    std::erase_if(all, [](const auto& vmm) {
      return vmm->memory_bytes() == 0 || !vmm->guest.sandbox_id.empty();
    });
    return all;
  }

  /// A snapshot whose note is "kept", and that has been used twice.
  std::string hot_snapshot() {
    const std::string parent = create_with("kept");
    std::string snapshot = await(client.snapshot(parent));
    await(client.remove(parent));
    for (int i = 0; i < 2; ++i) {
      await(client.remove(await(client.create({.from_snapshot = snapshot}))));
    }
    return snapshot;
  }
};

TEST_F(PooledSandbox, IsSavedAndOutlivesItsAgentLikeAnyOther) {
  await(client.create());
  const std::string id = create_from_pool();
  await(client.write(id, "note", "first"));
  const auto vmm = host.spawner.vmm_of(id);
  host.crash();
  host.start();
  EXPECT_EQ(host.spawner.vmm_of(id), vmm);
  await(client.pause(id));
  EXPECT_EQ(note_of(id), "first");
}

TEST_F(PooledSandbox, AVmThatWasNeverTakenEndsWithItsAgentAndLeavesNoFile) {
  await(client.remove(await(client.create())));
  EXPECT_EQ(stats().pooled_vms, 1U);
  host.crash();
  EXPECT_THAT(host.spawner.vmms(), IsEmpty());
  EXPECT_TRUE(is_empty(host.config.state_dir / kLayersFolder));
  EXPECT_TRUE(is_empty(host.config.state_dir / "vms"));
}

TEST_F(PooledSandbox, HasItsSnapshotsFilesAndNoneOfItsSiblings) {
  const std::string snapshot = hot_snapshot();
  const std::string first = create_from_pool({.from_snapshot = snapshot});
  await(client.write(first, "note", "changed"));
  EXPECT_EQ(note_of(create_from_pool({.from_snapshot = snapshot})), "kept");
}

TEST_F(PooledSandbox, IsConfinedBeforeItIsHandedOver) {
  await(client.create());
  const std::vector<std::string> writable = {"/tmp"};
  const std::string id = create_from_pool({.writable = writable});
  EXPECT_EQ(host.spawner.vmm_of(id)->guest.memory.writable, writable);
}

TEST_F(PooledSandbox, DeletingItsSnapshotLeavesNoLayerInThePool) {
  const std::string snapshot = hot_snapshot();
  EXPECT_EQ(stats().pooled_vms, 2U);
  await(client.remove_snapshot(snapshot));
  EXPECT_EQ(stats().pooled_vms, 1U);
  EXPECT_EQ(layer_count(), 0U);
}

TEST_F(PooledSandbox, ThePoolHoldsNothingOfASandboxThatWasResumedOrForked) {
  const std::string id = create_with("own");
  await(client.pause(id));
  await(client.resume(id));
  for (const std::string& child : await(client.fork(id, {.count = 3}))) {
    await(client.remove(child));
  }
  await(client.remove(id));
  EXPECT_EQ(stats().pooled_vms, 1U);
  EXPECT_EQ(layer_count(), 0U);
}

TEST_F(PooledSandbox, NothingIsLeftOfOneThatFailedToStart) {
  await(client.remove(await(client.create())));
  settle();
  host.spawner.fail_next<protocol::control::Outlive>("out of luck");
  EXPECT_THAT(awaiting(client.create()),
              tests::fails_with(base::ErrorKind::kSystem, "out of luck"));
  EXPECT_EQ(layer_count(), 0U);
  EXPECT_TRUE(is_empty(host.config.state_dir / "vms"));
  EXPECT_THAT(await(client.list()), IsEmpty());
}

}  // namespace
}  // namespace mayfly::agent
