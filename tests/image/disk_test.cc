#include "image/disk.h"

#include <sys/stat.h>

#include <gmock/gmock.h>

#include "base/random.h"
#include "tests/image/disk_reader.h"
#include "tests/image/samples.h"
#include "tests/support/errors.h"

namespace mayfly::image {
namespace {

std::string noise(std::size_t size) {
  std::string bytes(size, '\0');
  base::fill_random(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

TEST(Disk, IsSparseAndHasTwoGiBFreeUnlessGivenASize) {
  const TempFolder folder;
  const std::string file = disk_of(folder, {tar_of({{"a", noise(100'000)}})}, std::nullopt);
  const DiskReader read(file);
  const std::uint64_t free = ::ext2fs_free_blocks_count(&read.super()) * kBlockBytes;
  EXPECT_GE(free, 2 * base::kGiB);
  EXPECT_LT(free, 2 * base::kGiB + 64 * base::kMiB);
  EXPECT_GT(read.super().s_free_inodes_count, 100'000);

  struct stat status{};
  ASSERT_EQ(::stat(file.c_str(), &status), 0);
  EXPECT_EQ(status.st_size % base::kMiB, 0);
  EXPECT_LT(status.st_blocks * 512, 8 * base::kMiB);
}

TEST(Disk, HasNoJournalChecksumsOrReservedBlocks) {
  const TempFolder folder;
  const DiskReader read(disk_of(folder, {}, 8 * base::kMiB));
  ext2_super_block* super = &read.super();
  EXPECT_EQ(::ext2fs_blocks_count(super) * kBlockBytes, 8 * base::kMiB);
  EXPECT_EQ(::ext2fs_r_blocks_count(super), 0);
  EXPECT_FALSE(::ext2fs_has_feature_journal(super));
  EXPECT_FALSE(::ext2fs_has_feature_metadata_csum(super));
  EXPECT_FALSE(::ext2fs_has_feature_gdt_csum(super));
}

TEST(Disk, HoldsFilesOfEverySizeAroundABlockAndABuffer) {
  Layer layer;
  for (const std::size_t size : {0, 1, 4095, 4096, 4097, 262'144, 262'145, 3'000'001}) {
    layer.push_back({std::to_string(size), noise(size)});
  }
  const TempFolder folder;
  const DiskReader read(disk_of(folder, {tar_of(layer)}, 16 * base::kMiB));
  for (const TarEntry& entry : layer) {
    EXPECT_TRUE(read.contents(entry.path) == entry.contents) << entry.path;
  }
}

TEST(Disk, HoldsAFileWhoseExtentsNeedATreeOfTwoLevels) {
  std::string bytes;
  for (int i = 0; i < 1500; ++i) {
    bytes += std::to_string(i);
    bytes.append(2 * kBlockBytes - bytes.size() % kBlockBytes, '\0');
  }
  const TempFolder folder;
  const DiskReader read(disk_of(folder, {tar_of({{"a", bytes}, {"b", "1"}})}, 16 * base::kMiB));
  EXPECT_TRUE(read.contents("a") == bytes);
}

TEST(Disk, HoldsAFolderOfFiftyThousandEntriesEvenIfSmall) {
  Budget budget;
  Tree tree(budget);
  for (int i = 0; i < 50'000; ++i) {
    tree.add(fmt::format("many/{}", i), {.attributes = {.mode = S_IFREG | 0644}});
  }
  add_lost_and_found(tree);
  const TempFolder folder;
  write_disk(tree, Spool(folder.path()), folder / "disk", 32 * base::kMiB);
  const DiskReader read(folder / "disk");
  EXPECT_EQ(read.names("many").size(), 50'000);
  EXPECT_EQ(read.inode("many/49999").i_mode, S_IFREG | 0644);
}

TEST(Disk, RefusesMoreHardLinksThanExt4Counts) {
  Budget budget;
  Tree tree(budget);
  tree.add("a", {.attributes = {.mode = S_IFREG}});
  for (std::uint32_t i = 0; i < kMaxLinks; ++i) {
    tree.add_hard_link(std::to_string(i), "a");
  }
  const TempFolder folder;
  EXPECT_THAT([&] { write_disk(tree, Spool(folder.path()), folder / "disk", std::nullopt); },
              tests::fails_with(base::ErrorKind::kTooLarge, "65000 hard links"));
}

TEST(Disk, KeepsTheImagesOwnLostAndFound) {
  const TempFolder folder;
  const DiskReader read(disk_of(folder, {tar_of({{"lost+found/a", "1"}})}, 8 * base::kMiB));
  EXPECT_EQ(read.contents("lost+found/a"), "1");
}

TEST(Disk, ThatIsTooSmallNamesASizeThatWorks) {
  const TempFolder folder;
  const std::string layer = tar_of({{"a", std::string(4 * base::kMiB, 'x')}});
  for (const std::uint64_t size : {std::uint64_t{1}, 4 * base::kMiB}) {
    EXPECT_THAT([&] { disk_of(folder, {layer}, size); },
                tests::fails_with(base::ErrorKind::kTooLarge, "It needs 22020096 bytes (21 MiB)"));
  }
  EXPECT_EQ(DiskReader(disk_of(folder, {layer}, 22'020'096)).inode("a").i_size, 4 * base::kMiB);
}

}  // namespace
}  // namespace mayfly::image
