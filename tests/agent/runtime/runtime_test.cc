#include "agent/runtime/runtime.h"

#include "tests/agent/runtime/test_runtime.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace control = protocol::control;
using base::ErrorKind;
using protocol::guest::Link;
using testing::ElementsAre;
using testing::IsEmpty;
using tests::fails_with;

struct NetworkedRuntime : TestRuntime {
  NetworkedRuntime() : TestRuntime(8, 0) {}

  std::shared_ptr<Vm> start_plugged(Saving saving) {
    VmOptions wanted = options(stack, saving);
    wanted.gateway = std::make_shared<gateway::Gateway>(
        gateway::Gateway::Parts{config.gateway, dialer, authority, audit, "t", "sb"});
    last_gateway = wanted.gateway;
    return await(runtime.start(std::move(wanted)));
  }

  const Dialer dialer;
  gateway::Authority authority{state.path(), {}};
  AuditLog audit{state.path() / "audit", config.audit_rotation, background};
  std::weak_ptr<gateway::Gateway> last_gateway;
};

TEST(Runtime, AVmWaitsUntilAnotherHasGone) {
  TestRuntime host(1, 0);
  auto first = host.start(host.built_in);
  host.vms().at(0)->private_bytes = kFakeMemoryBytes;
  advance(1s);
  std::shared_ptr<Vm> second;
  const StartedTask waiter(into(second, host.runtime.start(host.options(host.built_in))));
  advance(10s);
  EXPECT_EQ(second, nullptr);
  first.reset();
  settle();
  EXPECT_NE(second, nullptr);
  EXPECT_EQ(host.vms().size(), 1U);
}

TEST(Runtime, AFailedSpawnHoldsNoMemoryAndNoQuota) {
  TestRuntime host(1, 0);
  const Config limits{.allowance = {.memory_bytes = kFakeMemoryBytes}};
  Quotas quotas(limits);
  VmOptions options = host.options(host.built_in);
  options.quota = quotas.take_memory("t", kFakeMemoryBytes);
  host.spawner.spawn_failure = "no more processes";
  EXPECT_THAT([&] { host.call(std::move(options)); },
              fails_with(ErrorKind::kSystem, "no more processes"));
  EXPECT_EQ(host.runtime.admission().charged(), 0U);
  EXPECT_TRUE(quotas.take_memory("t", kFakeMemoryBytes));
}

TEST(Runtime, WorkEndsWhenTheGuestPanics) {
  TestRuntime host(1, 0);
  const auto vm = host.start(host.built_in);
  host.vms().at(0)->panic();
  EXPECT_THAT([&] { await(vm->supervise(until_cancelled())); },
              fails_with(ErrorKind::kGuestFailed, "kernel panicked"));
}

TEST(Runtime, NothingIsLeftOfAPersistentVmThatFailedToStart) {
  TestRuntime host(1, 0);
  host.spawner.fail_next<control::Restore>("bad state", ErrorKind::kCorrupt);
  EXPECT_THAT([&] { await(host.runtime.start(host.options(host.stack, Saving::kPersistent))); },
              fails_with(ErrorKind::kCorrupt, "bad state"));
  EXPECT_THAT(host.spawner.vmms(), IsEmpty());
  EXPECT_EQ(host.runtime.admission().charged(), 0U);
  EXPECT_TRUE(is_empty(host.state.path() / "vms"));
}

TEST(Runtime, APersistentVmThatCrashesReleasesItsMemoryWhileItIsStillHeld) {
  TestRuntime host(1, 0);
  const auto vm = host.start(host.stack, Saving::kPersistent);
  host.vms().at(0)->crash();
  await(vm->until_gone());
  EXPECT_THAT(vm->ending()->what(), testing::HasSubstr("was lost"));
  EXPECT_EQ(host.runtime.admission().charged(), 0U);
}

TEST(Runtime, AdoptsASurvivorWithTheSavesThatWereNeverRecordedAndKillsTheRest) {
  TestRuntime host(2, 0);
  const auto wanted = host.start(host.stack, Saving::kPersistent);
  const auto orphan = host.start(host.stack, Saving::kPersistent);
  const SnapshotChain recorded = wanted->chain();
  await(wanted->save());
  host.life.cancel();
  settle();
  for (const auto& vmm : host.vms()) {
    vmm->private_bytes = 50 * base::kMiB;
    vmm->disconnect();
  }

  TaskGroup background;
  Runtime next(host.config, host.spawner, host.files, background);
  auto survivors = await(next.find_survivors({recorded.run}));
  ASSERT_EQ(survivors.size(), 1U);
  auto vm = await(next.adopt(host.options(host.stack, Saving::kPersistent), recorded,
                             std::move(survivors.at(recorded.run))));
  EXPECT_FALSE(vm->ending());
  EXPECT_EQ(vm->chain().saves, 1U);
  EXPECT_EQ(host.vms().size(), 1U);
  EXPECT_EQ(next.admission().used(), kKernelBytesPerVm + 50 * base::kMiB);
  vm->end({ErrorKind::kConflict, "the test is over"});
  vm.reset();
  settle();
}

TEST(Runtime, ACallGetsItsNetworkOnlyWithItsFirstPacket) {
  NetworkedRuntime host;
  const auto vm = host.start_plugged(Saving::kNever);
  EXPECT_EQ(vm->link(), Link::kSame);
  const StartedTask work(vm->supervise(sleep_for(10s)));
  advance(5s);
  EXPECT_THAT(host.replugged_taps, IsEmpty());
  host.vms().at(0)->send(control::WantsTaps());
  work.get();
  EXPECT_THAT(host.replugged_taps, ElementsAre(1));
  EXPECT_TRUE(host.last_gateway.expired());
}

TEST(Runtime, ACallIsUnpluggedOnAHostThatCannotMakeNetworks) {
  NetworkedRuntime host;
  host.spawner.network_failure = "no namespaces";
  const auto vm = host.start_plugged(Saving::kNever);
  EXPECT_EQ(vm->link(), Link::kNone);
  settle();
  host.vms().at(0)->send(control::WantsTaps());
  await(vm->supervise(sleep_for(1s)));
  EXPECT_THAT(host.replugged_taps, ElementsAre(0));
}

TEST(Runtime, APersistentVmWaitsForANetworkThatCannotBeMadeJustNow) {
  NetworkedRuntime host;
  const auto vm = host.start_plugged(Saving::kPersistent);
  host.spawner.network_failure = "out of namespaces";
  settle();
  while (host.runtime.networks().spares() > 0) {
    await(host.runtime.networks().take());
  }
  host.vms().at(0)->send(control::WantsTaps());
  advance(1min);
  EXPECT_FALSE(vm->ending());
  EXPECT_EQ(vm->link(), Link::kSame);
  EXPECT_THAT(host.replugged_taps, IsEmpty());
  host.spawner.network_failure.clear();
  advance(1min);
  EXPECT_THAT(host.replugged_taps, ElementsAre(1));
}

TEST(Runtime, APersistentVmGetsItsNetworkWithItsFirstPacketAndDropsItsGatewayWhenItEnds) {
  NetworkedRuntime host;
  const auto vm = host.start_plugged(Saving::kPersistent);
  advance(1min);
  EXPECT_THAT(host.replugged_taps, IsEmpty());
  host.vms().at(0)->send(control::WantsTaps());
  settle();
  EXPECT_THAT(host.replugged_taps, ElementsAre(1));
  EXPECT_FALSE(host.last_gateway.expired());
  vm->end({ErrorKind::kConflict, "the test is over"});
  await(vm->until_gone());
  EXPECT_TRUE(host.last_gateway.expired());
}

}  // namespace
}  // namespace mayfly::agent
