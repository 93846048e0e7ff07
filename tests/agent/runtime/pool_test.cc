#include "agent/runtime/pool.h"

#include <set>

#include "tests/agent/runtime/test_runtime.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using tests::fails_with;

TEST(Pool, HoldsABuiltInTemplateFromItsFirstCallOn) {
  TestRuntime host(8, 2);
  EXPECT_FALSE(host.call(host.built_in).was_pooled);
  EXPECT_EQ(host.pool.size(), 2U);
  advance(24h);
  EXPECT_TRUE(host.call(host.built_in).was_pooled);
  EXPECT_EQ(host.pool.size(), 2U);
  EXPECT_EQ(host.runtime.admission().used_by_tenants(), 0U);
}

TEST(Pool, ACallStartsNoProcessAndSendsNoRestoreOfItsOwn) {
  TestRuntime host(8);
  host.call(host.built_in);
  const int spawned = host.spawner.spawned();
  host.spawner.fail_next<protocol::control::Restore>("a pooled VM was restored again");
  const auto vm = host.start(host.built_in);
  EXPECT_EQ(host.runtime.admission().used_by_tenants(), kKernelBytesPerVm);
  await(vm->supervise(vm->until_started()));
  EXPECT_EQ(host.spawner.spawned(), spawned);
}

TEST(Pool, NeverGivesAVmToASecondCall) {
  TestRuntime host(8, 2);
  std::set<pid_t> used;
  for (int i = 0; i < 20; ++i) {
    const auto [vmm, was_pooled] = host.call(host.built_in);
    EXPECT_EQ(was_pooled, i > 0);
    EXPECT_TRUE(used.insert(vmm).second);
    for (const auto& alive : host.spawner.vmms()) {
      EXPECT_FALSE(used.contains(alive->id()));
    }
  }
}

TEST(Pool, HoldsASnapshotPausedFromItsSecondCallUntilItGoesCold) {
  TestRuntime host(8);
  host.call(host.stack);
  EXPECT_EQ(host.pool.size(), 0U);
  host.call(host.stack);
  ASSERT_EQ(host.vms().size(), 1U);
  const auto waiting = host.vms()[0];
  EXPECT_TRUE(waiting->guest.is_paused());

  advance(Pool::kHotFor - 1s);
  auto vm = host.start(host.stack);
  EXPECT_FALSE(waiting->guest.is_paused());
  vm.reset();
  advance(Pool::kHotFor - 1s);
  EXPECT_EQ(host.pool.size(), 1U);
  advance(1s);
  EXPECT_TRUE(host.vms().empty());
}

TEST(Pool, DoesNotHoldASnapshotThatIsCalledRarely) {
  TestRuntime host(8);
  host.call(host.stack);
  advance(Pool::kHotFor);
  host.call(host.stack);
  EXPECT_EQ(host.pool.size(), 0U);
}

TEST(Pool, TellsSnapshotsApartByTheirFilesAndNotByTheirDigests) {
  TestRuntime host(8);
  LayerStack other = host.bake("other");
  other.digest = host.stack.digest;
  host.call(host.built_in);
  host.call(host.stack);
  host.call(host.stack);
  EXPECT_FALSE(host.call(other).was_pooled);
}

TEST(Pool, SkipsAVmThatDiedWhileItWaited) {
  TestRuntime host(8, 2);
  host.call(host.built_in);
  const auto waiting = host.vms();
  waiting.at(0)->crash();
  const auto served = host.call(host.built_in);
  EXPECT_TRUE(served.was_pooled);
  EXPECT_EQ(served.vmm, waiting.at(1)->id());
}

TEST(Pool, ACallSucceedsAfterEveryWaitingProcessHasDied) {
  TestRuntime host(8);
  host.call(host.built_in);
  for (const auto& vmm : host.spawner.vmms()) {
    vmm->crash();
  }
  EXPECT_FALSE(host.call(host.built_in).was_pooled);
  EXPECT_TRUE(host.call(host.built_in).was_pooled);
}

TEST(Pool, ACallLearnsThatItsPooledVmCouldNotBeRestored) {
  TestRuntime host(8);
  auto first = host.start(host.built_in);
  host.spawner.fail_next<protocol::control::Restore>("bad state", ErrorKind::kCorrupt);
  first.reset();
  settle();
  EXPECT_THAT([&] { host.call(host.built_in); }, fails_with(ErrorKind::kCorrupt, "bad state"));
}

TEST(Pool, IsChargedLikeAnyVmButToNoTenant) {
  TestRuntime host(8, 2);
  host.call(host.built_in);
  host.vms().at(0)->private_bytes = 10 * base::kMiB;
  advance(1s);
  EXPECT_EQ(host.runtime.admission().used(), 2 * kKernelBytesPerVm + 10 * base::kMiB);
  EXPECT_EQ(host.runtime.admission().used_by_tenants(), 0U);
}

TEST(Pool, IsNotMadeAgainAndAgainIfItsOwnVmsAreTooLarge) {
  TestRuntime host(1);
  host.spawner.behaviour.on_request = [](FakeVmm& vmm, const protocol::control::Request&) {
    vmm.private_bytes = kFakeMemoryBytes / 100 * 85;
  };
  host.call(host.built_in);
  advance(5s);
  const int spawned = host.spawner.spawned();
  advance(1min);
  EXPECT_EQ(host.pool.size(), 0U);
  EXPECT_EQ(host.spawner.spawned(), spawned);
}

TEST(Pool, IsDroppedWhenMemoryIsNeededAndRefillsWhenItReturns) {
  TestRuntime host(1, 2);
  host.call(host.built_in);
  auto large = host.start(host.stack, Saving::kOnce);
  ASSERT_EQ(host.pool.size(), 2U);
  host.vms().back()->private_bytes = kFakeMemoryBytes / 100 * 85;
  advance(5s);
  EXPECT_EQ(host.pool.size(), 0U);
  large.reset();
  settle();
  EXPECT_EQ(host.pool.size(), 2U);
}

TEST(Pool, KeepsASandboxsVmsApartFromACallsAndCopiesOnlyThePagesForWaking) {
  TestRuntime host(8);
  host.call(host.stack);
  host.call(host.stack);
  const auto first = host.start(host.stack, Saving::kPersistent);
  const auto second = host.start(host.stack, Saving::kPersistent);
  EXPECT_FALSE(first->startup().is_pooled || second->startup().is_pooled);

  host.spawner.behaviour.on_request = [](FakeVmm&, const protocol::control::Request& request) {
    if (const auto* restore = std::get_if<protocol::control::Restore>(&request)) {
      EXPECT_TRUE(restore->track_writes && restore->paused);
      EXPECT_EQ(restore->paging, protocol::control::Paging::kForWake);
    }
  };
  advance(Pool::kRefillDelay);
  EXPECT_EQ(host.pool.size(), 2U);
  EXPECT_TRUE(host.start(host.stack, Saving::kPersistent)->startup().is_pooled);
}

TEST(Pool, WithOneCpuRestoresNothingWhileACallRunsOrJustAfterACreate) {
  TestRuntime host(8);
  host.call(host.built_in);
  auto call = host.start(host.built_in);
  advance(1min);
  EXPECT_EQ(host.pool.size(), 0U);
  call.reset();
  settle();
  EXPECT_EQ(host.pool.size(), 1U);

  for (int i = 0; i < 3; ++i) {
    host.start(host.stack, Saving::kPersistent);
    advance(Pool::kRefillDelay - 1ms);
    EXPECT_EQ(host.pool.size(), 1U);
  }
  advance(1ms);
  EXPECT_EQ(host.pool.size(), 2U);
}

TEST(Pool, WithSeveralCpusRefillsAsSoonAsAVmIsTaken) {
  TestRuntime host(8);
  host.spawner.cpus = 4;
  host.call(host.built_in);
  std::vector<std::shared_ptr<Vm>> running;
  for (int i = 0; i < 3; ++i) {
    running.push_back(host.start(host.built_in));
    EXPECT_TRUE(running.back()->startup().is_pooled);
    advance(1ms);
    EXPECT_EQ(host.pool.idle_vmms(), 2U);
  }
}

TEST(Pool, GrowsWithDemandByAtMostTheCpusAndShrinksBack) {
  for (const auto& [cpus, most] : {std::pair(1U, 2U), std::pair(4U, 6U)}) {
    TestRuntime host(64, 2);
    host.spawner.cpus = cpus;
    host.call(host.built_in);
    std::vector<std::shared_ptr<Vm>> burst;
    while (burst.size() < 8) {
      burst.push_back(host.start(host.built_in));
    }
    burst.clear();
    advance(Pool::kExtraFor - 1s);
    EXPECT_EQ(host.pool.size(), most);
    advance(1s);
    EXPECT_EQ(host.pool.size(), (most + 2) / 2);
    advance(2 * Pool::kExtraFor);
    EXPECT_EQ(host.vms().size(), 2U);
  }
}

TEST(Pool, KeepsWhatIsInDemandThroughARunOfSnapshotsThatAreUsedOnce) {
  TestRuntime host(8);
  host.call(host.built_in);
  for (std::size_t i = 0; i < Pool::kMaxSources; ++i) {
    host.call(host.bake(std::to_string(i)));
  }
  EXPECT_TRUE(host.call(host.built_in).was_pooled);
}

TEST(Pool, ServesNeitherABakeNorACallThatPassesItOver) {
  TestRuntime host(8);
  host.call(host.built_in);
  EXPECT_FALSE(host.call(host.options(host.built_in, Saving::kOnce)).was_pooled);

  const int spawned = host.spawner.spawned();
  VmOptions fresh = host.options(host.built_in);
  fresh.uses_pool = false;
  EXPECT_EQ(host.call(std::move(fresh)).vmm, spawned + 1);
}

TEST(Pool, ForgettingASourceKillsItsVms) {
  TestRuntime host(8, 2);
  host.call(host.built_in);
  host.pool.forget(host.built_in.files->digest);
  settle();
  EXPECT_TRUE(host.vms().empty());
}

TEST(Pool, ForgetsTheOldestSourceWhenItKnowsTooMany) {
  TestRuntime host(64);
  for (std::size_t i = 0; i <= Pool::kMaxSources; ++i) {
    host.stack.digest = std::to_string(i);
    host.call(TestRuntime::as_template(host.stack));
  }
  EXPECT_EQ(host.pool.size(), Pool::kMaxSources);
  host.stack.digest = "0";
  EXPECT_FALSE(host.call(TestRuntime::as_template(host.stack)).was_pooled);
}

TEST(Pool, KeepsNothingAtDepthZero) {
  TestRuntime host(8, 0);
  host.call(host.built_in);
  EXPECT_TRUE(host.spawner.vmms().empty());
}

}  // namespace
}  // namespace mayfly::agent
