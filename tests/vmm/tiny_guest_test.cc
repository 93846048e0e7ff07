// The real mayfly-vmm, on /dev/kvm, with tests/guests/tiny.cc.
#include <sys/mman.h>
#include <unistd.h>

#include <gmock/gmock.h>

#include "base/bytes.h"
#include "base/file.h"
#include "snapshot/layer.h"
#include "snapshot/memory.h"
#include "snapshot/working_set.h"
#include "tests/support/errors.h"
#include "tests/vmm/vmm_process.h"
#include "vmm/saved_state.h"

namespace mayfly::tests {
namespace {

using base::ErrorKind;
using base::Fd;
using base::kGiB;
using base::kMiB;
using testing::ElementsAre;
using testing::Field;

/// More than two rounds of the guest's slots, so that it has checked all that it wrote before.
constexpr int kTicks = 130;

/// Checks that the guest counts on. Returns the first number, after a line that a save may have
/// cut.
int expect_counting(VmmProcess& vmm, int ticks = kTicks) {
  EXPECT_THAT(vmm.console().next(), testing::Not(testing::HasSubstr("broken")));
  const std::string line = vmm.console().next();
  EXPECT_THAT(line, testing::StartsWith("tick "));
  const int first = std::stoi(line.substr(5));
  for (int i = 1; i < ticks; ++i) {
    EXPECT_EQ(vmm.console().next(), fmt::format("tick {}", first + i));
  }
  return first;
}

Snapshot counting_snapshot(std::uint32_t vcpus = 1, std::uint64_t memory = 16 * kMiB) {
  VmmProcess vmm;
  vmm.ask(tiny_guest("count", vcpus, memory));
  expect_counting(vmm, 10);
  Snapshot snapshot;
  vmm.save(snapshot, false);
  return snapshot;
}

std::uint64_t bytes_in_layer(const Fd& layer) {
  std::uint64_t total = 0;
  for (const auto& extent : snapshot::read_layer_index(layer, "a layer").extents) {
    total += extent.size;
  }
  return total;
}

/// A file that takes a save's first checks, and then fails as a full disk does.
Fd file_that_cannot_grow() {
  Fd file(::memfd_create("full", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  base::check(::fcntl(file.get(), F_ADD_SEALS, F_SEAL_GROW), "cannot seal a file");
  return file;
}

control::Boot with_drive(control::Boot boot, Snapshot& snapshot) {
  snapshot.image = file_with(std::string(8192, 'x'));
  boot.drives.push_back({.image = snapshot.image.duplicate(), .private_layer = file_with("")});
  return boot;
}

TEST(Boot, GivesTheGuestWhatWasAskedFor) {
  VmmProcess vmm;
  control::Boot boot = tiny_guest("describe \"a b\"", 3, 5 * kGiB);
  boot.initrd = file_with("some files");
  vmm.ask(std::move(boot));
  EXPECT_EQ(vmm.await_stop(), "powered off");
  EXPECT_EQ(vmm.console().rest(),
            "command line: describe \"a b\"\n"
            "initrd: some files\n"
            "memory ends at MiB 6144\n"
            "cpus: 3\n"
            "virtualisation: no\n"
            "nothing reads as 255 and 65535\n");
  EXPECT_EQ(vmm.process().wait(), 0);
}

TEST(Boot, EndsWhenTheGuestResetsInAnyWay) {
  for (const auto& [job, reason] : {std::pair{"keyboard-reset", "rebooted"},
                                    {"acpi-reset", "rebooted"},
                                    {"triple-fault", "reset itself with a triple fault"}}) {
    VmmProcess vmm;
    vmm.ask(tiny_guest(job, 2));
    EXPECT_EQ(vmm.await_stop(), reason);
    EXPECT_EQ(vmm.process().wait(), 0);
  }
}

TEST(Boot, RefusesBadRequestsAndThenTakesAGoodOne) {
  VmmProcess vmm;
  const auto expect_refusal = [&](control::Request request, ErrorKind kind, const char* text) {
    EXPECT_THAT([&] { vmm.ask(request); }, fails_with(kind, text));
  };
  expect_refusal(control::Pause{}, ErrorKind::kConflict, "no VM yet");
  expect_refusal(tiny_guest("count", 0), ErrorKind::kInvalid, "from 1 to 32 vCPUs");
  expect_refusal(tiny_guest("count", 33), ErrorKind::kInvalid, "from 1 to 32 vCPUs");
  expect_refusal(tiny_guest("count", 1, 0), ErrorKind::kInvalid, "memory must be");
  expect_refusal(tiny_guest("count", 1, 16 * kMiB + 1), ErrorKind::kInvalid, "whole pages");
  expect_refusal(control::Boot{.memory_bytes = 16 * kMiB, .kernel = base::make_pipe().reader},
                 ErrorKind::kInvalid, "the kernel must be a regular file");
  control::Boot crowded = tiny_guest("count");
  while (crowded.drives.size() < 18) {
    crowded.drives.push_back({.image = file_with("")});
  }
  expect_refusal(std::move(crowded), ErrorKind::kTooLarge, "room for 19 virtio devices");
  EXPECT_EQ(Lines(vmm.connect(1)).rest(), "");

  vmm.ask(tiny_guest("count"));
  expect_refusal(tiny_guest("count"), ErrorKind::kConflict, "has a VM already");
  expect_counting(vmm, 5);
}

TEST(Control, TheVmmExitsWhenItsSocketCloses) {
  VmmProcess vmm;
  vmm.ask(tiny_guest("chatter"));
  vmm.socket() = {};
  await_readable(vmm.process().ended());
  EXPECT_EQ(vmm.process().wait(), 0);
}

TEST(Control, AMalformedPacketIsAnsweredAndTheGuestRunsOn) {
  VmmProcess vmm;
  vmm.ask(tiny_guest("count"));
  base::write_all(vmm.socket().get(), "\xa1", "the socket");
  EXPECT_EQ(std::get<control::Failure>(*control::receive_reply(vmm.socket())).kind,
            ErrorKind::kInvalid);
  expect_counting(vmm, 5);
}

TEST(Control, APausedGuestDoesNothingUntilItIsResumed) {
  VmmProcess vmm;
  vmm.ask(tiny_guest("count", 2));
  expect_counting(vmm, 5);
  for (int round = 0; round < 20; ++round) {
    vmm.ask(control::Pause{});
    auto before = vmm.ask(control::Measure{}).counters;
    vmm.ask(control::Pause{});
    auto after = vmm.ask(control::Measure{}).counters;
    EXPECT_EQ(after.at("exits.port"), before.at("exits.port"));
    EXPECT_EQ(after.at("exits.port"), after.at("serial.bytes_out"));
    EXPECT_GT(after.at("page_faults.minor"), 0);
    vmm.ask(control::Resume{});
  }
  expect_counting(vmm);
}

TEST(Restore, GoesOnFromTheVeryByteAtWhichTheGuestWasSaved) {
  Snapshot snapshot;
  std::string output;
  for (int round = 0; round < 8; ++round) {
    VmmProcess vmm;
    vmm.ask(round == 0 ? control::Request(tiny_guest("count")) : snapshot.request());
    for (int i = 0; i < 30; ++i) {
      output += vmm.console().next() + "\n";
    }
    vmm.save(snapshot, round % 4 != 0);
    vmm.socket() = {};
    output += vmm.console().rest();
  }
  std::string expected;
  for (int tick = 1; expected.size() < output.size(); ++tick) {
    expected += fmt::format("tick {}\n", tick);
  }
  EXPECT_EQ(output, expected.substr(0, output.size()));
}

TEST(Restore, TellsTheGuestThatItWasPausedAsResumeDoes) {
  VmmProcess parent;
  parent.ask(tiny_guest("await-pause"));
  EXPECT_EQ(parent.console().next(), "ready");
  Snapshot snapshot;
  parent.save(snapshot, false);
  parent.ask(control::Resume{});
  EXPECT_EQ(parent.console().next(), "awake");
  VmmProcess child;
  child.ask(snapshot.request());
  EXPECT_EQ(child.console().next(), "awake");
}

TEST(Restore, NamesItsPhases) {
  const auto named = [](const char* name) { return Field(&control::Phase::name, name); };
  EXPECT_THAT(
      VmmProcess().ask(counting_snapshot().request()).phases,
      ElementsAre(named("read_state"), named("map_memory"), named("create_vm"),
                  named("create_devices"), named("load_cpus"), named("page_in"), named("start")));
}

/// The RAM below the guest's program, which holds its page tables.
std::string first_mebibyte(const Snapshot& saved, std::uint64_t memory_bytes) {
  base::Mapping ram = base::Mapping::anonymous(memory_bytes);
  const auto stack =
      snapshot::read_layer_stack(saved.memory, snapshot::LayerKind::kMemory, memory_bytes, "RAM");
  snapshot::load_memory_layers(ram, saved.memory, stack);
  return std::string(base::as_text(ram.bytes().first(kMiB)));
}

// Where KVM cannot map pages ahead, the VMM borrows the vCPU and some RAM to touch them.
TEST(Restore, MapsAWorkingSetAheadAndLeavesTheGuestAsItWas) {
  constexpr std::uint64_t kMemory = 5 * kGiB;
  constexpr std::uint64_t kBlocks = 600;
  Snapshot saved = counting_snapshot(2, kMemory);
  const std::string before = first_mebibyte(saved, kMemory);
  snapshot::WorkingSets sets;
  sets[0].written = {{.start = kMiB, .size = 16 * base::kPageSize}};
  // These lie on both sides of the hole below 4 GiB, in more blocks than one page table maps.
  for (std::uint64_t block = 0; block < kBlocks; ++block) {
    sets[0].read.push_back({.start = (block + 1) * 8 * kMiB, .size = base::kPageSize});
  }
  snapshot::add_working_sets(saved.memory[0], sets);

  VmmProcess vmm;
  control::Restore request = saved.request();
  request.paused = true;
  vmm.ask(std::move(request));
  const auto counters = vmm.ask(control::Measure{}).counters;
  EXPECT_GT(counters.at("page_faults.minor"), 500);
  EXPECT_EQ(counters.at("exits.port") + counters.at("exits.mmio"), 0);
  vmm.save(saved, true);
  EXPECT_TRUE(first_mebibyte(saved, kMemory) == before);
  vmm.ask(control::Resume{});
  expect_counting(vmm);
}

TEST(Restore, ForksDoNotSeeEachOthersWritesOrChangeTheSnapshot) {
  const Snapshot snapshot = counting_snapshot();
  const std::string memory = content_of(snapshot.memory[0]);
  VmmProcess first;
  first.ask(snapshot.request());
  const int start = expect_counting(first);
  VmmProcess second;
  second.ask(snapshot.request());
  EXPECT_EQ(expect_counting(second), start);
  expect_counting(first);
  EXPECT_TRUE(content_of(snapshot.memory[0]) == memory);
}

constexpr std::uint64_t kIdlePages = 2048;

/// For a call on a guest that has all of its 16 MiB in the idle set, and half of it for writing.
control::Restore with_idle_set() {
  const Snapshot snapshot = counting_snapshot();
  constexpr std::uint64_t kHalf = kIdlePages * base::kPageSize;
  snapshot::WorkingSets sets;
  sets[snapshot::kIdleSet] = {.read = {{kHalf, kHalf}}, .written = {{0, kHalf}}};
  snapshot::add_working_sets(snapshot.memory[0], sets);
  control::Restore restore = snapshot.request();
  restore.paging = control::Paging::kForCall;
  restore.track_writes = false;
  return restore;
}

std::uint64_t faults_of(VmmProcess& vmm) {
  return vmm.ask(control::Measure{}).counters.at("page_faults.minor");
}

TEST(IdleSet, IsMappedWhileTheVmWaitsAndChangesNothingForTheGuest) {
  for (const bool paused : {false, true}) {
    control::Restore restore = with_idle_set();
    restore.paused = paused;
    VmmProcess vmm;
    vmm.ask(std::move(restore));
    for (int tries = 0; faults_of(vmm) < kIdlePages; ++tries) {
      ASSERT_LT(tries, 1200);
      ::usleep(100'000);
    }
    if (paused) {
      vmm.ask(control::Resume{});
    }
    expect_counting(vmm);
  }
}

TEST(IdleSet, IsLeftAloneOnceTheVmIsCalledAndInAVmThatWillBeSaved) {
  control::Restore for_call = with_idle_set();
  control::Restore for_sandbox = with_idle_set();
  for_sandbox.track_writes = true;
  VmmProcess called;
  control::send(called.socket(), std::move(for_call));
  called.connect(1);
  called.await_done();
  VmmProcess lasting;
  lasting.ask(std::move(for_sandbox));
  ::sleep(1);
  EXPECT_LT(faults_of(called), kIdlePages);
  EXPECT_LT(faults_of(lasting), kIdlePages);
}

TEST(Restore, BringsBackEveryVcpu) {
  for (const std::uint32_t vcpus : {3, 32}) {
    VmmProcess vmm;
    vmm.ask(counting_snapshot(vcpus).request());
    expect_counting(vmm, 10);
  }
}

TEST(Restore, WorksHoweverEarlyTheGuestWasSaved) {
  VmmProcess vmm;
  control::send(vmm.socket(), tiny_guest("count", 4));
  control::send(vmm.socket(), control::Pause{});
  vmm.await_done();
  vmm.await_done();
  Snapshot snapshot;
  vmm.save(snapshot, false);
  VmmProcess restored;
  restored.ask(snapshot.request());
  expect_counting(restored, 10);
}

TEST(Save, CostsWhatWasWrittenEvenAboveFourGibibytes) {
  Snapshot snapshot = counting_snapshot(1, 5 * kGiB);
  EXPECT_LT(bytes_in_layer(snapshot.memory[0]), 2 * kMiB);
  for (const bool diff : {true, false}) {
    VmmProcess vmm;
    vmm.ask(snapshot.request());
    expect_counting(vmm);
    vmm.save(snapshot, diff);
    EXPECT_LT(bytes_in_layer(snapshot.memory.back()), diff ? 80 * base::kPageSize : 2 * kMiB);
    // Reading all of RAM would take a fault for each of its 1.3 million pages.
    EXPECT_LT(vmm.ask(control::Measure{}).counters.at("page_faults.minor"), 50'000);
  }
  VmmProcess vmm;
  vmm.ask(snapshot.request());
  expect_counting(vmm);
}

TEST(Save, LeavesTheParentRunningAndADiffHoldsOnlyWhatIsNew) {
  VmmProcess parent;
  parent.ask(tiny_guest("count"));
  Snapshot snapshot;
  for (int round = 0; round < 3; ++round) {
    parent.ask(control::Resume{});
    expect_counting(parent, 40);
    parent.save(snapshot, true);
  }
  parent.save(snapshot, true);
  EXPECT_EQ(bytes_in_layer(snapshot.memory.back()), 0);
  VmmProcess child;
  child.ask(snapshot.request());
  expect_counting(child);
}

TEST(Save, RefusesADiffThatCouldNotBeRestored) {
  VmmProcess parent;
  parent.ask(tiny_guest("count"));
  expect_counting(parent, 10);
  Snapshot snapshot;
  for (std::size_t i = 0; i < snapshot::kMaxLayers; ++i) {
    parent.save(snapshot, i > 0);
  }
  VmmProcess child;
  child.ask(snapshot.request());
  expect_counting(child);
  EXPECT_THAT([&] { child.save(snapshot, true); },
              fails_with(ErrorKind::kTooLarge, "full snapshot"));
}

TEST(Save, ThatFailsLosesNothing) {
  Snapshot snapshot;
  VmmProcess vmm;
  vmm.ask(with_drive(tiny_guest("count"), snapshot));
  const auto expect_refusal = [&](Fd state, Fd memory, int layers, ErrorKind kind, auto text) {
    control::Save save{.state = std::move(state), .memory_layer = std::move(memory), .diff = true};
    std::generate_n(std::back_inserter(save.next_private_layers), layers,
                    [] { return file_with(""); });
    const control::Request request = std::move(save);
    EXPECT_THAT([&] { vmm.ask(request); }, fails_with(kind, text));
  };
  expect_refusal(file_with(""), file_with(""), 1, ErrorKind::kConflict, "Pause it first");
  vmm.save(snapshot, false);
  vmm.ask(control::Resume{});
  expect_counting(vmm, 40);
  vmm.ask(control::Pause{});

  const Fd both = file_with("");
  expect_refusal(both.duplicate(), both.duplicate(), 1, ErrorKind::kInvalid, "of its own");
  expect_refusal(file_with(""), snapshot.memory[0].duplicate(), 1, ErrorKind::kInvalid, "empty");
  expect_refusal(file_with(""), file_with(""), 0, ErrorKind::kInvalid, "private layers is 1");
  expect_refusal(file_with(""), file_that_cannot_grow(), 1, ErrorKind::kSystem, "memory layer");
  expect_refusal(file_that_cannot_grow(), file_with(""), 1, ErrorKind::kSystem, "state");

  vmm.save(snapshot, true);
  VmmProcess restored;
  restored.ask(snapshot.request());
  expect_counting(restored);
}

class BadSnapshot : public testing::Test {
 protected:
  void SetUp() override {
    VmmProcess saved;
    saved.ask(with_drive(tiny_guest("count"), snapshot));
    expect_counting(saved, 3);
    saved.save(snapshot, false);
    saved.save(snapshot, true);
  }

  /// The same VMM must then still be able to run the snapshot.
  void TearDown() override {
    vmm.ask(snapshot.request());
    expect_counting(vmm, 3);
  }

  void expect_refusal(ErrorKind kind, const char* text, auto spoil) {
    control::Request request = snapshot.request();
    spoil(std::get<control::Restore>(request));
    EXPECT_THAT([&] { vmm.ask(request); }, fails_with(kind, text));
  }

  void expect_refusal_of_state(ErrorKind kind, const char* text, auto change) {
    vmm::SavedState state = vmm::read_saved_state(snapshot.state);
    change(state.kvm);
    expect_refusal(kind, text, [&](auto& files) {
      files.state = file_with("");
      vmm::write_saved_state(files.state, state);
    });
  }

  Snapshot snapshot;
  VmmProcess vmm;
};

void cut_short(Fd& file) {
  const std::string content = content_of(file);
  file = file_with(content.substr(0, content.size() / 2));
}

void alter(Fd& file) {
  std::string content = content_of(file);
  content[content.size() - 60] ^= 1;
  file = file_with(content);
}

TEST_F(BadSnapshot, ATruncatedOrAlteredFileIsNamed) {
  constexpr auto kCorrupt = ErrorKind::kCorrupt;
  expect_refusal(kCorrupt, "state is truncated", [](auto& r) { cut_short(r.state); });
  expect_refusal(kCorrupt, "state is damaged", [](auto& r) { alter(r.state); });
  expect_refusal(kCorrupt, "memory layer 0 is trunc",
                 [](auto& r) { cut_short(r.memory_layers[0]); });
  expect_refusal(kCorrupt, "memory layer 1 is damaged", [](auto& r) { alter(r.memory_layers[1]); });
  expect_refusal(kCorrupt, "drive 0 layer 1 is damaged",
                 [](auto& r) { alter(r.drives[0].layers[1]); });
  expect_refusal(kCorrupt, "drive 0 layer 0 was saved from 8192 bytes",
                 [](auto& r) { cut_short(r.drives[0].image); });
}

TEST_F(BadSnapshot, AMissingOrSwappedFileIsNamed) {
  constexpr auto kCorrupt = ErrorKind::kCorrupt;
  expect_refusal(kCorrupt, "the memory is not what", [](auto& r) { r.memory_layers.pop_back(); });
  expect_refusal(kCorrupt, "the memory is not what", [](auto& r) { r.memory_layers.clear(); });
  expect_refusal(kCorrupt, "the memory is not what",
                 [](auto& r) { r.memory_layers = counting_snapshot().memory; });
  expect_refusal(kCorrupt, "memory layer 0 does not fit",
                 [](auto& r) { std::swap(r.memory_layers[0], r.memory_layers[1]); });
  expect_refusal(kCorrupt, "drive 0 is not what", [](auto& r) { r.drives[0].layers.pop_back(); });
  expect_refusal(kCorrupt, "not a state file",
                 [](auto& r) { std::swap(r.state, r.memory_layers[0]); });
  expect_refusal(ErrorKind::kInvalid, "number of drives is 1", [](auto& r) { r.drives.clear(); });
  expect_refusal(ErrorKind::kInvalid, "number of network devices is 0",
                 [](auto& r) { r.taps.push_back(base::make_socket_pair(SOCK_DGRAM).first); });
}

TEST_F(BadSnapshot, StateThatThisHostCannotRunIsRefused) {
  expect_refusal_of_state(ErrorKind::kConflict, "does not offer: vmx", [](auto& kvm) {
    std::ranges::find(kvm.vcpus[0].cpuid, 1U, &kvm_cpuid_entry2::function)->ecx |= 1 << 5;
  });
  expect_refusal_of_state(ErrorKind::kConflict, "in MSR 0x2ff", [](auto& kvm) {
    kvm.vcpus[0].msrs.push_back({.index = 0x2ff, .data = ~0ULL});
  });
  expect_refusal_of_state(ErrorKind::kSystem, "special registers",
                          [](auto& kvm) { kvm.vcpus[0].special_registers.cr4 = ~0ULL; });
  expect_refusal_of_state(ErrorKind::kCorrupt, "from 1 to 32 vCPUs",
                          [](auto& kvm) { kvm.vcpus.clear(); });
}

}  // namespace
}  // namespace mayfly::tests
