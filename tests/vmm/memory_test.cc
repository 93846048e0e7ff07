// The balloon and the spill file in the real mayfly-vmm, with the "steps" of tests/guests/tiny.cc.
#include <sys/stat.h>

#include <gmock/gmock.h>

#include "base/file.h"
#include "snapshot/layer.h"
#include "snapshot/merge.h"
#include "tests/support/errors.h"
#include "tests/vmm/vmm_process.h"

namespace mayfly::tests {
namespace {

constexpr std::uint64_t kGuestRam = 32 * base::kMiB;
/// The guest fills this much, and reports the upper half of it.
constexpr std::uint64_t kFilled = 8 * base::kMiB;
constexpr const char* kAllKept = "kept 2048, zero 0";
constexpr const char* kHalfZero = "kept 1024, zero 1024";

/// The guest takes a step each time that it has been paused.
std::string step(VmmProcess& vmm) {
  vmm.ask(control::Pause{});
  vmm.ask(control::Resume{});
  return vmm.console().next();
}

Snapshot filled_snapshot(const std::string& later_steps) {
  VmmProcess vmm;
  vmm.ask(tiny_guest("steps f" + later_steps, 1, kGuestRam));
  EXPECT_EQ(vmm.console().next(), "filled");
  Snapshot snapshot;
  vmm.save(snapshot, false);
  return snapshot;
}

std::string first_step_from(const Snapshot& snapshot) {
  VmmProcess vmm;
  vmm.ask(snapshot.request());
  return vmm.console().next();
}

std::uint64_t room_of(const base::Fd& file) {
  struct stat status{};
  base::check(::fstat(file.get(), &status), "cannot examine a file");
  return status.st_blocks * 512;
}

std::map<std::string, std::uint64_t> spill(VmmProcess& vmm) {
  return vmm.ask(control::Spill{file_with("")}).counters;
}

TEST(Balloon, PagesThatWereFilledAndFreedAreInNoLayer) {
  for (const bool diff : {true, false}) {
    VmmProcess vmm;
    vmm.ask(tiny_guest("steps cfrc", 1, kGuestRam));
    EXPECT_EQ(vmm.console().next(), "kept 0, zero 2048");
    Snapshot snapshot;
    vmm.save(snapshot, false);
    EXPECT_EQ(step(vmm), "filled");
    EXPECT_EQ(step(vmm), "reported");
    vmm.save(snapshot, diff);
    EXPECT_LT(base::file_size(snapshot.memory.back(), "a layer"), kFilled / 2 + 2 * base::kMiB);
    EXPECT_EQ(first_step_from(snapshot), kHalfZero);
    EXPECT_EQ(step(vmm), kHalfZero);
  }
}

TEST(Balloon, WhatAParentHeldInAFreedPageIsGoneForItsChildAndAllLaterForks) {
  for (const bool diff : {true, false}) {
    Snapshot snapshot = filled_snapshot("rc");
    VmmProcess child;
    child.ask(snapshot.request());
    EXPECT_EQ(child.console().next(), "reported");
    child.save(snapshot, diff);
    EXPECT_LT(room_of(snapshot.memory.back()), (diff ? 0 : kFilled / 2) + base::kMiB);
    EXPECT_EQ(step(child), kHalfZero);
    EXPECT_EQ(first_step_from(snapshot), kHalfZero);

    base::Fd merged = file_with("");
    snapshot::merge_layers(
        snapshot.memory,
        read_layer_stack(snapshot.memory, snapshot::LayerKind::kMemory, kGuestRam, "memory"),
        merged);
    snapshot.memory.clear();
    snapshot.memory.push_back(std::move(merged));
    EXPECT_EQ(first_step_from(snapshot), kHalfZero);
  }
}

TEST(Balloon, ADiffCoversPagesThatItsOwnVmSavedAndHoldsThoseThatWereUsedAgain) {
  VmmProcess vmm;
  vmm.ask(tiny_guest("steps frcfrfc", 1, kGuestRam));
  EXPECT_EQ(vmm.console().next(), "filled");
  Snapshot snapshot;
  vmm.save(snapshot, false);
  EXPECT_EQ(step(vmm), "reported");
  vmm.save(snapshot, true);
  EXPECT_EQ(first_step_from(snapshot), kHalfZero);
  for (const char* said : {kHalfZero, "filled", "reported", "filled"}) {
    EXPECT_EQ(step(vmm), said);
  }
  vmm.save(snapshot, true);
  EXPECT_EQ(first_step_from(snapshot), kAllKept);
}

TEST(Balloon, DiscardsNothingInARehearsal) {
  control::Restore request = filled_snapshot("rc").request();
  request.paging = control::Paging::kPageByPage;
  VmmProcess vmm;
  vmm.ask(std::move(request));
  EXPECT_EQ(vmm.console().next(), "reported");
  EXPECT_EQ(step(vmm), kAllKept);
}

TEST(Spill, TheGuestRunsOnAndLaterSavesHoldWhatWasMoved) {
  Snapshot snapshot = filled_snapshot("fcfcc");
  VmmProcess vmm;
  vmm.ask(snapshot.request());
  EXPECT_EQ(vmm.console().next(), "filled");
  EXPECT_GE(spill(vmm).at("spill.moved_bytes"), kFilled);
  EXPECT_EQ(vmm.console().next(), kAllKept);
  EXPECT_EQ(step(vmm), "filled");

  vmm.ask(control::Pause{});
  const auto again = spill(vmm);
  EXPECT_GE(again.at("spill.moved_bytes"), kFilled);
  EXPECT_LT(again.at("spill.file_bytes"), kFilled + 2 * base::kMiB);
  EXPECT_EQ(spill(vmm).at("spill.moved_bytes"), 0U);
  for (const bool diff : {true, false}) {
    vmm.save(snapshot, diff);
    EXPECT_EQ(first_step_from(snapshot), kAllKept);
  }
  EXPECT_EQ(step(vmm), kAllKept);
}

TEST(Spill, PagesThatAreFreedAfterwardsLeaveTheFileAndReadAsZeros) {
  VmmProcess vmm;
  vmm.ask(tiny_guest("steps frc", 1, kGuestRam));
  EXPECT_EQ(vmm.console().next(), "filled");
  Snapshot snapshot;
  vmm.save(snapshot, false);
  const base::Fd file = file_with("");
  vmm.ask(control::Spill{file.duplicate()});
  const std::uint64_t before = room_of(file);
  EXPECT_EQ(step(vmm), "reported");
  EXPECT_EQ(before - room_of(file), kFilled / 2);
  vmm.save(snapshot, true);
  EXPECT_EQ(first_step_from(snapshot), kHalfZero);
  EXPECT_EQ(step(vmm), kHalfZero);
}

TEST(Spill, WorksForAVmThatDoesNotTrackWrites) {
  VmmProcess parent;
  parent.ask(tiny_guest("steps cfc", 1, kGuestRam));
  parent.console().next();
  Snapshot snapshot;
  parent.save(snapshot, false);
  control::Restore request = snapshot.request();
  request.track_writes = false;
  VmmProcess vmm;
  vmm.ask(std::move(request));
  EXPECT_EQ(vmm.console().next(), "filled");
  vmm.ask(control::Pause{});
  EXPECT_GE(spill(vmm).at("spill.moved_bytes"), kFilled);
  vmm.save(snapshot, false);
  EXPECT_EQ(first_step_from(snapshot), kAllKept);
  EXPECT_EQ(step(vmm), kAllKept);
}

TEST(Spill, ThatIsRefusedLeavesTheGuestRunning) {
  VmmProcess vmm;
  vmm.ask(tiny_guest("steps fc", 1, kGuestRam));
  EXPECT_EQ(vmm.console().next(), "filled");
  const control::Request request = control::Spill{file_with("not empty")};
  EXPECT_THAT([&] { vmm.ask(request); }, fails_with(base::ErrorKind::kInvalid, "the spill file"));
  EXPECT_EQ(vmm.console().next(), kAllKept);
}

}  // namespace
}  // namespace mayfly::tests
