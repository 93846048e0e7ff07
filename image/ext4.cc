#include "image/ext4.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/scope_exit.h"

namespace mayfly::image {
namespace {

void check_ext4(errcode_t code) {
  if (code != 0) {
    ::initialize_ext2_error_table();
    base::fail(base::ErrorKind::kSystem, "cannot write the disk: {}", ::error_message(code));
  }
}

void set_times(ext2_inode_large& inode, timespec time) {
  // Two more bits extend the signed 32. e2fsck takes their last value for an old kernel's mistake.
  constexpr std::int64_t kLatest = (2LL << 32) + std::numeric_limits<std::int32_t>::max();
  const auto seconds =
      std::clamp<std::int64_t>(time.tv_sec, std::numeric_limits<std::int32_t>::min(), kLatest);
  const auto low = static_cast<std::int32_t>(seconds);
  inode.i_atime = inode.i_ctime = inode.i_mtime = inode.i_crtime = low;
  inode.i_atime_extra = inode.i_ctime_extra = inode.i_mtime_extra = inode.i_crtime_extra =
      time.tv_nsec << EXT4_EPOCH_BITS | (seconds - low) >> 32;
}

ext2_inode_large without_contents(const Inode& from) {
  const Attributes& attributes = from.node->attributes;
  ext2_inode_large inode{};
  inode.i_mode = attributes.mode;
  inode.i_uid = attributes.uid;
  inode.i_gid = attributes.gid;
  ext2fs_set_i_uid_high(inode, attributes.uid >> 16);
  ext2fs_set_i_gid_high(inode, attributes.gid >> 16);
  inode.i_links_count = from.links;
  inode.i_extra_isize = sizeof(inode) - EXT2_GOOD_OLD_INODE_SIZE;
  set_times(inode, attributes.mtime);
  return inode;
}

}  // namespace

Ext4::Ext4(const std::string& file) : system_(nullptr, ::ext2fs_free), buffer_(base::kMiB) {
  ext2_filsys system = nullptr;
  // Given no options at all, libext2fs would look for them after a '?' in the file's name.
  check_ext4(::ext2fs_open2(file.c_str(), "", EXT2_FLAG_RW | EXT2_FLAG_64BITS, 0, 0,
                            unix_io_manager, &system));
  system_.reset(system);
  system->default_bitmap_type = EXT2FS_BMAP64_RBTREE;
  check_ext4(::ext2fs_read_bitmaps(system));
  for (const ext2_ino_t number : {EXT2_ROOT_INO, EXT2_GOOD_OLD_FIRST_INO}) {
    check_ext4(::ext2fs_punch(system, number, nullptr, nullptr, 0, ~0ULL));
    ::ext2fs_inode_alloc_stats2(system, number, -1, 1);
  }
}

bool Ext4::has_room_for(const Inodes& inodes) const {
  return inodes.all.size() <= system_->super->s_free_inodes_count &&
         inodes.blocks <= ::ext2fs_free_blocks_count(system_->super);
}

void Ext4::fill(const Inodes& inodes, const Spool& spool) {
  for (const Inode& inode : inodes.all) {
    write_inode(inode, spool);
  }
  ext2_filsys system = system_.release();
  check_ext4(::ext2fs_close_free(&system));
}

void Ext4::write_inode(const Inode& inode, const Spool& spool) {
  ext2_filsys system = system_.get();
  const Node& node = *inode.node;
  ext2_inode_large whole = without_contents(inode);
  ext2_inode& head = *EXT2_INODE(&whole);
  const std::string& in_memory = node.is(S_IFDIR) ? inode.listing : node.target;
  const std::uint64_t size = node.size + in_memory.size();
  check_ext4(::ext2fs_inode_size_set(system, &head, static_cast<ext2_off64_t>(size)));
  ::ext2fs_inode_alloc_stats2(system, inode.number, +1, node.is(S_IFDIR));

  if (node.is(S_IFLNK) && node.target.size() < kInlineTargetBytes) {
    std::memcpy(head.i_block, node.target.data(), node.target.size());
  } else if (!node.is(S_IFIFO)) {
    ext2_extent_handle_t extents = nullptr;
    check_ext4(::ext2fs_extent_open2(system, inode.number, &head, &extents));
    const base::ScopeExit release([&] { ::ext2fs_extent_free(extents); });
    write_run(extents, head, {.size = in_memory.size()},
              [&](std::uint64_t offset, std::span<std::byte> buffer) {
                std::memcpy(buffer.data(), &in_memory[offset], buffer.size());
              });
    for (const Run& run : node.runs) {
      write_run(extents, head, run, [&](std::uint64_t offset, std::span<std::byte> buffer) {
        spool.read(run.offset_in_spool + offset, buffer);
      });
    }
  }
  check_ext4(::ext2fs_write_inode_full(system, inode.number, &head, sizeof(whole)));
  if (!node.attributes.capability.empty()) {
    write_capability(inode.number, node.attributes.capability);
  }
}

void Ext4::write_run(ext2_extent_handle* extents, ext2_inode& inode, const Run& run,
                     const Contents& contents) {
  ext2_filsys system = system_.get();
  for (std::uint64_t done = 0; done < run.size;) {
    blk64_t first = 0;
    blk64_t count = std::min<blk64_t>(blocks_for(run.size - done), EXT_INIT_MAX_LEN);
    check_ext4(::ext2fs_new_range(system, 0, next_block_, count, nullptr, &first, &count));
    ::ext2fs_block_alloc_stats_range(system, first, count, +1);
    next_block_ = first + count;

    ext2fs_extent extent{.e_pblk = first,
                         .e_lblk = (run.offset + done) / kBlockBytes,
                         .e_len = static_cast<std::uint32_t>(count)};
    check_ext4(::ext2fs_extent_insert(extents, EXT2_EXTENT_INSERT_AFTER, &extent));
    check_ext4(::ext2fs_extent_fix_parents(extents));
    check_ext4(::ext2fs_iblk_add_blocks(system, &inode, count));

    for (blk64_t block = first; block < next_block_;) {
      const std::uint64_t blocks =
          std::min<std::uint64_t>(next_block_ - block, buffer_.size() / kBlockBytes);
      const auto padded = std::span(buffer_).first(blocks * kBlockBytes);
      const std::size_t size = std::min(padded.size(), run.size - done);
      contents(done, padded.first(size));
      std::ranges::fill(padded.subspan(size), std::byte{0});
      check_ext4(
          ::io_channel_write_blk64(system->io, block, static_cast<int>(blocks), padded.data()));
      block += blocks;
      done += size;
    }
  }
}

/// It fits in the inode, so it takes no block.
void Ext4::write_capability(std::uint32_t number, const std::string& value) {
  ext2_xattr_handle* attributes = nullptr;
  check_ext4(::ext2fs_xattrs_open(system_.get(), number, &attributes));
  const base::ScopeExit release([&] { ::ext2fs_xattrs_close(&attributes); });
  check_ext4(::ext2fs_xattr_set(attributes, "security.capability", value.data(), value.size()));
}

}  // namespace mayfly::image
