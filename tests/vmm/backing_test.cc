#include "vmm/backing.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include <gmock/gmock.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/mapping.h"
#include "tests/support/errors.h"
#include "tests/vmm/vmm_process.h"

namespace mayfly::vmm {
namespace {

using base::kMiB;
using base::kPageSize;
using Pages = snapshot::Run;

constexpr std::uint64_t kBlock = Backing::kMinBlockSize;

/// Four blocks, of which the first two are mapped from a layer.
struct BackedRam : testing::Test {
  BackedRam() {
    ram.overlay(0, 2 * kBlock, layer, 0);
    backing.note_layers(std::vector{snapshot::LayerIndex{.extents = {{.size = 2 * kBlock}}}});
    expected.resize(4 * kBlock);
  }

  void write(Pages pages, char letter) {
    std::ranges::fill(ram.bytes().subspan(pages.start, pages.size), std::byte(letter));
    expected.replace(pages.start, pages.size, pages.size, letter);
  }

  void zero(Pages pages) {
    EXPECT_TRUE(backing.zero(pages));
    expected.replace(pages.start, pages.size, pages.size, '\0');
  }

  bool is_as_expected() const { return base::as_text(ram.bytes()) == expected; }

  std::uint64_t room_taken() const {
    struct stat status{};
    base::check(::fstat(spill_file.get(), &status), "cannot examine the spill file");
    return status.st_blocks * 512;
  }

  std::string expected = std::string(2 * kBlock, 'L');
  base::Fd layer = tests::file_with(expected);
  base::Fd spill_file{::memfd_create("spill", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  base::Mapping ram = base::Mapping::anonymous(4 * kBlock);
  Backing backing{ram.bytes(), /*small_pages=*/true};
};

TEST_F(BackedRam, AZeroedBlockShowsNeitherItsLayerNorWhatWasWritten) {
  write({kBlock + kPageSize, 2 * kBlock}, 'w');
  zero({kBlock, kBlock});
  zero({2 * kBlock, kBlock});
  EXPECT_TRUE(is_as_expected());
  EXPECT_THAT(backing.layer_pages().runs(), testing::ElementsAre(Pages{0, kBlock}));
  EXPECT_EQ(tests::content_of(layer).find_first_not_of('L'), std::string::npos);
}

TEST_F(BackedRam, OnlyWholeBlocksCanBeZeroed) {
  EXPECT_EQ(backing.zeroable_part({1, 3 * kBlock}), (Pages{kBlock, 2 * kBlock}));
  EXPECT_EQ(backing.zeroable_part({kPageSize, kBlock}).size, 0U);
}

TEST_F(BackedRam, ABlockWithFewPrivatePagesIsNotWorthSpilling) {
  snapshot::PageSet written;
  written.add({0, 7 * kPageSize});
  written.add({2 * kBlock, 8 * kPageSize});
  EXPECT_THAT(backing.blocks_to_spill(written), testing::ElementsAre(Pages{2 * kBlock, kBlock}));
}

TEST_F(BackedRam, ReadsTheSameAfterEverySpillAndGivesBackTheRoomOfWhatIsZeroed) {
  const std::vector<Pages> blocks = {{kBlock, kBlock}, {2 * kBlock, kBlock}};
  backing.take_spill_file(spill_file.duplicate());
  for (const char letter : {'a', 'b'}) {
    write({kBlock + (letter - 'a' + 1) * kPageSize, kBlock}, letter);
    backing.take_spill_file(tests::file_with(""));
    backing.spill(blocks);
    // This drops whatever is still private.
    ::madvise(&ram.bytes()[kBlock], 2 * kBlock, MADV_DONTNEED);
    EXPECT_TRUE(is_as_expected());
    EXPECT_EQ(room_taken(), 2 * kBlock);
  }
  zero(blocks[0]);
  EXPECT_TRUE(is_as_expected());
  EXPECT_EQ(room_taken(), kBlock);
  EXPECT_EQ(backing.spilled_pages().bytes(), kBlock);
}

TEST_F(BackedRam, ASpillThatDoesNotFitLosesNothingAndTakesNoRoom) {
  backing.take_spill_file(spill_file.duplicate());
  ASSERT_EQ(::ftruncate(spill_file.get(), 2 * kBlock), 0);
  ASSERT_EQ(::fcntl(spill_file.get(), F_ADD_SEALS, F_SEAL_GROW), 0);
  write({0, 4 * kBlock}, 'w');
  const std::vector<Pages> blocks = {{0, kBlock}, {3 * kBlock, kBlock}};
  EXPECT_THAT([&] { backing.spill(blocks); },
              tests::fails_with(base::ErrorKind::kSystem, "the spill file"));
  EXPECT_TRUE(is_as_expected());
  EXPECT_EQ(room_taken(), 0U);
}

TEST_F(BackedRam, RefusesToSpillIntoAFileThatIsNotNewAndWritable) {
  const auto expect_refusal = [&](const base::Fd& file) {
    EXPECT_THAT([&] { backing.take_spill_file(file.duplicate()); },
                tests::fails_with(base::ErrorKind::kInvalid, "must be an empty regular file"));
  };
  expect_refusal(layer);
  expect_refusal(base::make_pipe().writer);
  expect_refusal(base::open_file(fmt::format("/proc/self/fd/{}", spill_file.get())));
}

TEST(Backing, AGuestCannotCutItsRamIntoMoreMappingsThanTheLimit) {
  constexpr std::uint64_t kSize = 32 * base::kGiB;
  const auto mappings = [] {
    return std::ranges::count(base::read_file("/proc/self/maps", 64 * kMiB), '\n');
  };
  const base::Fd layer = tests::file_with("");
  base::Mapping ram = base::Mapping::anonymous(kSize);
  Backing backing(ram.bytes(), /*small_pages=*/true);
  ram.overlay(0, kSize, layer, 0);
  backing.note_layers(std::vector{snapshot::LayerIndex{.extents = {{.size = kSize}}}});
  const auto before = mappings();
  for (const std::uint64_t size : {kBlock, 2 * kMiB}) {
    for (std::uint64_t start = 0; start < kSize; start += 2 * size) {
      const Pages pages = backing.zeroable_part({start, size});
      ASSERT_TRUE(pages.size == 0 || backing.zero(pages));
    }
  }
  EXPECT_EQ(backing.layer_pages().bytes(), kSize / 2);
  // The allocator makes a few of its own.
  EXPECT_LT(mappings() - before, Backing::kMaxBlocks + 100);
}

TEST(Backing, RamStartsAtAHugePageWhateverItsSize) {
  for (const std::uint64_t size : {2 * kMiB, 2 * kMiB + kPageSize, 7 * kMiB}) {
    const base::Mapping ram = base::Mapping::anonymous(size);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(ram.bytes().data()) % (2 * kMiB), 0U);
    ASSERT_EQ(ram.bytes().size(), size);
    EXPECT_EQ(ram.bytes().back(), std::byte{});
  }
}

}  // namespace
}  // namespace mayfly::vmm
