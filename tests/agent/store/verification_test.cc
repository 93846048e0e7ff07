// When stored files are read against their checksums, and when a verification is remembered.

#include "agent/store/layer_stack.h"
#include "base/bytes.h"
#include "base/file.h"
#include "base/units.h"
#include "snapshot/layer.h"
#include "tests/agent/scratch.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

class Verification : public testing::Test {
 protected:
  void SetUp() override {
    for (const FileRef& layer : {stack.memory[0], stack.memory[1], stack.disk[0], stack.disk[1]}) {
      const base::Fd file = layer->create();
      base::write_at(file, 0, base::bytes_in("balance=1000"), "it");
      snapshot::seal_layer(file, {.size = base::kMiB, .extents = {{.size = base::kPageSize}}},
                           "it");
    }
    base::replace_file(stack.image->path(), "balance=1000");
    std::uint64_t image = 0;
    run_loop(into(image, compute_checksum(stack.image->path(), 12)));
    const Checksummer here = compute_checksum;
    run_loop(store_checksums(here, stack.memory[0]->path()));
    run_loop(store_checksums(here, stack.disk[0]->path(), image));
    run_loop(add_checksums({stack.state, stack.memory[1], stack.disk[1]}));
  }

  static LayerStack stack_in(Files& files) {
    const auto claim = [&](const char* name) { return files.claim(name, ""); };
    return {.state = claim("layers/1.state"),
            .image = claim("layers/i.image"),
            .memory = {claim("templates/t.memory"), claim("layers/1.memory")},
            .disk = {claim("templates/t.disk"), claim("layers/1.disk")}};
  }

  /// Waits out the file system's clock, so that the write shows in the file's times.
  static void set_digit(const FileRef& file, const char* digit) {
    const FileStamp before = stamp_of(file->path(), false);
    while (stamp_of(file->path(), false).written_at == before.written_at) {
      base::write_at(base::open_file(file->path(), O_RDWR), 8, base::bytes_in(digit), "it");
    }
  }

  static auto is_damaged(const FileRef& file) {
    return tests::fails_with(base::ErrorKind::kCorrupt, file->name() + " is damaged");
  }

  void verify() const { run_loop(verify_stack(stack)); }

  const DraftFolder state = scratch_folder();
  std::vector<std::string> read;
  Files files{state.path(), [this](const Path& file, std::uint64_t size) {
                read.push_back(file.filename());
                return compute_checksum(file, size);
              }};
  const LayerStack stack = stack_in(files);
};

TEST_F(Verification, FindsAFlippedBitInAnyLayerOrTheImageEvenAfterItHasPassed) {
  for (const FileRef& file : stack.files()) {
    if (file != stack.state) {
      verify();
      set_digit(file, "9");
      EXPECT_THAT([&] { verify(); }, is_damaged(file));
      EXPECT_THAT([&] { verify(); }, is_damaged(file));
      set_digit(file, "1");
    }
  }
}

TEST_F(Verification, ReadsAFileOnceHoweverManyWantItAndNotAtAllIfItWasJustSaved) {
  run_loop(both(verify_stack(stack), verify_stack(stack)));
  verify();
  EXPECT_THAT(read, testing::ElementsAre("t.memory", "t.disk", "i.image"));
}

TEST_F(Verification, IsNotRememberedAcrossARestart) {
  verify();
  read.clear();
  Files next(state.path(), files.checksummer());
  run_loop(verify_stack(stack_in(next)));
  EXPECT_EQ(read.size(), 5U);
}

TEST_F(Verification, IsNotFooledByATimeThatWasSetBack) {
  verify();
  const Path path = stack.disk[1]->path();
  const auto written_at = last_write_time(path);
  set_digit(stack.disk[1], "9");
  last_write_time(path, written_at);
  EXPECT_THAT([&] { verify(); }, is_damaged(stack.disk[1]));
}

TEST_F(Verification, PassesALayerOfTheFirstReleaseWhichHasNoChecksum) {
  const Path old = install_folder() / "vmm/format-1";
  const auto replacing = std::filesystem::copy_options::overwrite_existing;
  copy_file(old / "memory", stack.memory[1]->path(), replacing);
  copy_file(old / "disk", stack.disk[0]->path(), replacing);
  run_loop(add_checksums({stack.memory[1]}));
  EXPECT_EQ(base::read_file(stack.memory[1]->path(), base::kMiB),
            base::read_file(old / "memory", base::kMiB));
  verify();
  EXPECT_THAT(read, testing::ElementsAre("t.memory"));
}

}  // namespace
}  // namespace mayfly::agent
