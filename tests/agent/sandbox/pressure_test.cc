// What the agent does as its VMs near the memory budget, which is 256 MiB here.

#include "tests/agent/sandbox/fixture.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using base::kMiB;
using testing::Contains;
using testing::HasSubstr;
using tests::fails_with;

class PressureTest : public SandboxFixture {
 protected:
  using enum SandboxStatus;
  static constexpr std::uint64_t kBudget = 256 * kMiB;

  PressureTest() {
    host.config.memory_bytes = kBudget;
    host.config.pool = 0;
    host.config.allowance.sandboxes = 1000;
    host.spawner.growth_per_second = base::kGiB;
    host.spawner.behaviour.program = [this](FakeProcess& process) { return program(process); };
    restart();
  }

  /// `grow MIB` takes a MiB every 10 ms that its guest runs.
  Task<int> program(FakeProcess& process) {
    if (!process.command.starts_with("grow ")) {
      co_return co_await fake_shell(process);
    }
    const auto vmms = host.spawner.vmms();
    FakeVmm& vmm = **std::ranges::find(vmms, &process.files,
                                       [](const auto& each) { return &each->guest.files; });
    for (int left = std::stoi(process.command.substr(5)); left > 0;) {
      co_await sleep_for(10ms);
      if (!vmm.guest.is_paused()) {
        vmm.private_bytes += kMiB;
        --left;
        peak = std::max(peak, host.spawner.host_memory().anonymous_bytes);
      }
    }
    co_return 0;
  }

  /// An idle sandbox that holds so much.
  std::string holding(std::uint64_t mib, const TestClient& owner, NewSandbox wanted = {}) {
    std::string id = await(owner.create(std::move(wanted)));
    await(owner.write(id, "note", id));
    await(owner.exec(id, fmt::format("grow {}", mib)));
    advance(5s);
    return id;
  }
  std::string holding(std::uint64_t mib, NewSandbox wanted = {}) {
    return holding(mib, client, std::move(wanted));
  }

  static Task<> succeed(Task<CommandResult> command) {
    const CommandResult result = co_await std::move(command);
    EXPECT_EQ(result.outcome.exit_code, 0) << result.err;
  }

  /// Sandboxes that all begin to grow at once.
  std::vector<StartedTask> growing(int count, std::uint64_t mib) {
    while (std::cmp_less(growers.size(), count)) {
      growers.push_back(await(client.create(with_ttl())));
    }
    std::vector<StartedTask> commands;
    for (const std::string& id : growers) {
      commands.push_back(host.start_request(succeed(client.exec(id, fmt::format("grow {}", mib)))));
    }
    return commands;
  }

  static NewSandbox with_ttl() { return {.lifecycle = {.ttl = 1h}}; }

  void fail_every_spill() {
    host.spawner.behaviour.on_request = [](FakeVmm&, const protocol::control::Request& request) {
      if (std::holds_alternative<protocol::control::Spill>(request)) {
        base::fail(ErrorKind::kSystem, "a test refused to spill");
      }
    };
  }

  int measurements() const {
    int count = 0;
    for (const auto& vmm : host.spawner.vmms()) {
      count += vmm->measurements;
    }
    return count;
  }

  std::vector<std::string> growers;
  std::uint64_t peak = 0;
};

TEST_F(PressureTest, ChargesWhatASandboxHoldsAndNotItsRam) {
  for (int i = 0; i < 20; ++i) {
    holding(3, with_ttl());
  }
  EXPECT_EQ(stats().memory_bytes, 20 * (kKernelBytesPerVm + 3 * kMiB));
  EXPECT_EQ(stats().memory_charged_bytes, stats().memory_bytes);
  EXPECT_EQ(stats().sandboxes.at(kRunning), 20U);
}

TEST_F(PressureTest, MeasuresNoMoreForMoreIdleSandboxesButFindsOneThatGrowsByItself) {
  const auto measurements_in_a_second_with = [&](std::size_t count) {
    while (growers.size() < count) {
      growers.push_back(await(client.create(with_ttl())));
    }
    advance(10s);
    const int before = measurements();
    advance(1s);
    return measurements() - before;
  };
  const int with_few = measurements_in_a_second_with(5);
  EXPECT_LE(measurements_in_a_second_with(50), with_few + 2);

  for (const std::string& id : {growers.front(), growers.back()}) {
    const std::uint64_t before = stats().memory_bytes;
    host.spawner.vmm_of(id)->private_bytes = 50 * kMiB;
    advance(200ms);
    EXPECT_EQ(stats().memory_bytes, before + 50 * kMiB);
  }
}

TEST_F(PressureTest, DropsThePoolFirstAndThenPausesTheLeastRecentlyUsed) {
  host.config.pool = 1;
  restart();
  await(client.run({.code = "echo"}));
  const std::string first = holding(60);
  const std::string second = holding(60);
  const std::string third = holding(60);
  EXPECT_EQ(note_of(first), first);
  advance(5s);
  EXPECT_EQ(stats().pooled_vms, 1U);

  holding(40);
  EXPECT_EQ(status_of(second), kPaused);
  EXPECT_EQ(status_of(first), kRunning);
  EXPECT_EQ(status_of(third), kRunning);
  EXPECT_THAT(history_of(second), Contains("pause: the host was short of memory"));
  EXPECT_EQ(stats().pressure.pauses, 1U);
  EXPECT_EQ(note_of(second), second);
}

TEST_F(PressureTest, SpillsAnIdleSandboxThatStatesATtlAndLeavesItRunning) {
  const std::string first = holding(110, with_ttl());
  holding(110, with_ttl());
  EXPECT_EQ(status_of(first), kRunning);
  EXPECT_EQ(host.spawner.vmm_of(first)->private_bytes, 0U);
}

TEST_F(PressureTest, PausesItAfterAllIfNothingElseMakesRoom) {
  fail_every_spill();
  const std::string first = holding(120, with_ttl());
  holding(120, with_ttl());
  EXPECT_EQ(status_of(first), kPaused);
  EXPECT_EQ(note_of(first), first);
}

TEST_F(PressureTest, TakesNothingFromATenantWithinItsShare) {
  const TestClient other = TestClient::of_tenant(host, "other");
  const std::string modest = holding(60, other);
  for (const StartedTask& command : growing(4, 120)) {
    command.get();
  }
  EXPECT_EQ(await(other.status(modest)), kRunning);
  EXPECT_EQ(host.spawner.vmm_of(modest)->spills(), 0U);
}

TEST_F(PressureTest, SandboxesThatWriteTwiceTheBudgetFinishWhileAnotherTenantsCallsDoNotWait) {
  const TestClient other = TestClient::of_tenant(host, "other");
  const std::vector<StartedTask> commands = growing(5, 110);
  while (!std::ranges::all_of(commands, &StartedTask::is_done)) {
    EXPECT_EQ(await(other.run({.code = "echo"})).outcome.timings.queue, 0s);
    advance(50ms);
  }
  std::ranges::for_each(commands, &StartedTask::get);
  EXPECT_LE(peak, kBudget);
  EXPECT_GT(stats().pressure.spills, 0U);
  advance(5s);
  EXPECT_EQ(stats().held_vms, 0U);
}

TEST_F(PressureTest, KeepsWithinWhatOtherProgramsLeave) {
  host.spawner.host_bytes = 4 * base::kGiB;
  host.spawner.others_bytes = host.spawner.host_bytes - 256 * kMiB;
  for (const StartedTask& command : growing(2, 120)) {
    command.get();
  }
  EXPECT_EQ(stats().memory_usable_bytes, 128 * kMiB);
  EXPECT_LE(peak - host.spawner.others_bytes, 160 * kMiB);
}

TEST_F(PressureTest, BusySandboxesThatCannotSpillFinishOneAfterAnother) {
  fail_every_spill();
  for (const StartedTask& command : growing(4, 100)) {
    command.get();
  }
  EXPECT_LE(peak, kBudget + kFakeMemoryBytes);
  for (const std::string& id : growers) {
    EXPECT_NE(status_of(id), kFailed);
  }
}

TEST_F(PressureTest, ARequestSaysWhyItsGuestWaitsWhenNoRoomCanBeMade) {
  fail_every_spill();
  host.spawner.host_bytes = 4 * base::kGiB;
  host.spawner.others_bytes = host.spawner.host_bytes - 200 * kMiB;
  EXPECT_THAT(awaiting(client.run({.code = "grow 120"})),
              fails_with(ErrorKind::kBusy, "waiting for memory"));
  EXPECT_EQ(stats().held_vms, 0U);
}

TEST_F(PressureTest, ASandboxThatIsStuckForMemoryOutlastsAPauseThatFails) {
  const std::string id = holding(0, with_ttl());
  fail_every_spill();
  host.spawner.host_bytes = 4 * base::kGiB;
  host.spawner.others_bytes = host.spawner.host_bytes - 200 * kMiB;
  const StartedTask command = host.start_request(succeed(client.exec(id, "grow 120")));
  advance(10s);
  EXPECT_THAT(awaiting(client.pause(id)), fails_with(ErrorKind::kBusy, "memory"));
  host.spawner.others_bytes = 0;
  command.get();
  advance(5s);
  EXPECT_EQ(status_of(id), kRunning);
  EXPECT_EQ(await(client.read(id, "note")), id);
}

TEST_F(PressureTest, AnEmulatedHostsStopSavesASandboxThatIsHeldForMemory) {
  host.config.accel = Accel::kEmulated;
  restart();
  const std::string id = holding(0, with_ttl());
  fail_every_spill();
  host.spawner.host_bytes = 4 * base::kGiB;
  host.spawner.others_bytes = host.spawner.host_bytes - 200 * kMiB;
  const StartedTask command = host.start_request(succeed(client.exec(id, "grow 120")));
  advance(10s);
  ASSERT_EQ(stats().held_vms, 1U);
  restart();
  EXPECT_EQ(status_of(id), kPaused);
  EXPECT_EQ(await(client.read(id, "note")), id);
}

TEST_F(PressureTest, TimeThatAGuestIsHeldCountsNeitherHereNorThere) {
  const std::string id = holding(0, with_ttl());
  const std::shared_ptr<FakeVmm> vmm = host.spawner.vmm_of(id);
  vmm->guest.hangs = true;
  std::string note;
  const StartedTask read = host.start_request(into(note, client.read(id, "note")));
  settle();
  host.spawner.before_next<protocol::control::Spill>([](FakeVmm& each) { each.hangs = true; });
  vmm->private_bytes = 240 * kMiB;
  run_until([&] { return vmm->hangs; });

  // A guest has a minute to answer.
  advance(90s);
  vmm->guest.hangs = false;
  vmm->private_bytes = 0;
  vmm->hangs = false;
  vmm->send(protocol::control::Done());
  advance(1s);
  EXPECT_GE(vmm->guest.time_held, 90s);
  EXPECT_LE(vmm->guest.time_held, 91s);
  read.get();
  EXPECT_EQ(note, id);
}

TEST_F(PressureTest, EndsAVmmThatTakesMoreThanItsVmCanNeed) {
  const std::string id = holding(1);
  host.spawner.vmm_of(id)->private_bytes = 3 * kFakeMemoryBytes;
  advance(1s);
  EXPECT_THAT(error_of(id), HasSubstr("took more memory than its VM can need"));
}

TEST_F(PressureTest, ATenantsActiveVmsShareOneWeightOnceThereIsAnotherTenant) {
  for (int i = 0; i < 4; ++i) {
    growers.push_back(await(client.create()));
  }
  const auto keep_busy = [&] {
    for (const std::string& id : growers) {
      host.spawner.vmm_of(id)->cpu_time += 1s;
    }
    advance(1s);
  };
  keep_busy();
  EXPECT_EQ(host.spawner.vmm_of(growers[0])->weight, 100U);
  const std::string lone = await(TestClient::of_tenant(host, "other").create());
  for (int i = 0; i < 5; ++i) {
    keep_busy();
  }
  EXPECT_EQ(host.spawner.vmm_of(growers[0])->weight, 25U);
  EXPECT_EQ(host.spawner.vmm_of(lone)->weight, 100U);
}

}  // namespace
}  // namespace mayfly::agent
