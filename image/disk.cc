#include "image/disk.h"

#include <unistd.h>

#include "base/text.h"
#include "image/ext4.h"
#include "image/inodes.h"
#include "image/program.h"

namespace mayfly::image {
namespace {

constexpr std::uint64_t kDefaultFreeBytes = 2 * base::kGiB;
constexpr std::uint64_t kBytesPerSpareInode = 16 * base::kKiB;

/// Enough for the contents, `free` bytes and the file system's own tables, in whole MiB.
std::uint64_t disk_bytes_for(const Inodes& inodes, std::uint64_t free) {
  std::uint64_t size = inodes.blocks * kBlockBytes + inodes.all.size() * kInodeBytes + free;
  // Spare inodes take 1/64 of the disk, and bitmaps and group descriptors less than 1/128. mke2fs
  // also drops a last group that is too short for its tables.
  size += size / 40 + 16 * base::kMiB;
  return (size + base::kMiB - 1) / base::kMiB * base::kMiB;
}

std::optional<std::string> complaint_of_mke2fs(const std::string& file, std::uint64_t inodes) {
  // As for the built-in templates: a sandbox's disk is never recovered after a crash, and with
  // neither kind of checksum, no group is left for the guest's kernel to initialise.
  return complaint_of(
      {.argv = {"mke2fs", "-q", "-F", "-t", "ext4", "-b", std::to_string(kBlockBytes), "-m", "0",
                "-I", std::to_string(kInodeBytes), "-N", std::to_string(inodes), "-O",
                "^has_journal,^metadata_csum,^metadata_csum_seed,^uninit_bg,^orphan_file", "-E",
                "root_owner=0:0,assume_storage_prezeroed=1", file}});
}

}  // namespace

void add_lost_and_found(Tree& tree) {
  if (!tree.root().children.contains("lost+found")) {
    tree.add("lost+found", {.attributes = {.mode = S_IFDIR | 0700}});
  }
}

void write_disk(const Tree& tree, const Spool& spool, const std::string& file,
                std::optional<std::uint64_t> size) {
  const Inodes inodes = inodes_of(tree);
  const std::uint64_t needed = disk_bytes_for(inodes, 0);
  const std::uint64_t bytes = size.value_or(disk_bytes_for(inodes, kDefaultFreeBytes));
  base::check(::ftruncate(base::open_file(file, O_WRONLY | O_CREAT | O_EXCL, 0644).get(),
                          static_cast<off_t>(bytes)),
              "cannot make a disk of {} bytes", bytes);

  // `needed` errs on the safe side, so a smaller disk is still tried.
  const auto complaint =
      complaint_of_mke2fs(file, inodes.all.size() + 16 + bytes / kBytesPerSpareInode);
  if (!complaint) {
    if (Ext4 system(file); system.has_room_for(inodes)) {
      system.fill(inodes, spool);
      return;
    }
  } else if (bytes >= needed) {
    base::fail(base::ErrorKind::kSystem, "cannot format the disk: {}", base::printable(*complaint));
  }
  base::fail(base::ErrorKind::kTooLarge,
             "the image does not fit on a disk of {} bytes. It needs {} bytes ({} MiB)", bytes,
             needed, needed / base::kMiB);
}

}  // namespace mayfly::image
