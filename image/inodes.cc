#include "image/inodes.h"

#include <ext2fs/ext2_fs.h>

#include <cstring>
#include <unordered_map>

#include "image/path.h"

namespace mayfly::image {
namespace {

std::uint8_t listed_type_of(const Node& node) {
  return node.is(S_IFREG)   ? EXT2_FT_REG_FILE
         : node.is(S_IFDIR) ? EXT2_FT_DIR
         : node.is(S_IFLNK) ? EXT2_FT_SYMLINK
         : node.is(S_IFIFO) ? EXT2_FT_FIFO
                            : EXT2_FT_UNKNOWN;
}

/// No record crosses from one block to the next, and the last of a block stretches to its end.
class Listing {
 public:
  void add(std::string_view name, std::uint32_t number, std::uint8_t type) {
    const auto size = static_cast<std::uint16_t>(EXT2_DIR_REC_LEN(name.size()));
    if (size > blocks_for(bytes_.size()) * kBlockBytes - bytes_.size()) {
      fill_block();
    }
    ext2_dir_entry_2 record{.inode = number,
                            .rec_len = size,
                            .name_len = static_cast<std::uint8_t>(name.size()),
                            .file_type = type};
    name.copy(record.name, sizeof(record.name));
    last_ = bytes_.size();
    bytes_.append(reinterpret_cast<const char*>(&record),
                  offsetof(ext2_dir_entry_2, name) + name.size());
    bytes_.resize(last_ + size);
  }

  std::string finish() {
    fill_block();
    return std::move(bytes_);
  }

 private:
  void fill_block() {
    if (!bytes_.empty()) {
      bytes_.resize(blocks_for(bytes_.size()) * kBlockBytes);
      const auto size = static_cast<std::uint16_t>(bytes_.size() - last_);
      std::memcpy(&bytes_[last_ + offsetof(ext2_dir_entry_2, rec_len)], &size, sizeof(size));
    }
  }

  std::string bytes_;
  std::size_t last_ = 0;
};

std::uint64_t blocks_of(const Inode& inode) {
  std::uint64_t blocks = blocks_for(inode.listing.size());
  blocks += inode.node->target.size() >= kInlineTargetBytes ? 1 : 0;
  for (const Run& run : inode.node->runs) {
    blocks += blocks_for(run.size);
  }
  // The inode holds four extents, and a block 340. The file system's own tables split a run, but
  // less often than every 1,024 blocks.
  const std::uint64_t extents = inode.node->runs.size() + 1 + blocks / 1024;
  return blocks + (extents > 4 ? 2 + extents / 128 : 0);
}

}  // namespace

Inodes inodes_of(const Tree& tree) {
  Inodes inodes;
  std::vector<Inode>& all = inodes.all;
  all.push_back({.node = &tree.root(), .number = EXT2_ROOT_INO, .links = 1});
  std::vector<std::uint32_t> parents = {EXT2_ROOT_INO};
  std::unordered_map<const Node*, std::size_t> places;

  // `all` grows as this goes, so it is also the queue of folders to list.
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!all[i].node->is(S_IFDIR)) {
      continue;
    }
    Listing listing;
    listing.add(".", all[i].number, EXT2_FT_DIR);
    listing.add("..", parents[i], EXT2_FT_DIR);
    std::uint32_t links = 2;
    for (const auto& [name, child] : all[i].node->children) {
      const std::uint8_t type = listed_type_of(*child.node);
      if (type == EXT2_FT_UNKNOWN) {
        continue;
      }
      const auto [place, is_new] = places.try_emplace(child.node.get(), all.size());
      if (is_new) {
        parents.push_back(all[i].number);
        all.push_back(
            {.node = child.node.get(),
             .number = static_cast<std::uint32_t>(EXT2_GOOD_OLD_FIRST_INO - 1 + all.size())});
      }
      Inode& inode = all[place->second];
      if (++inode.links > kMaxLinks) {
        base::fail(base::ErrorKind::kTooLarge, "{} has more than the limit of {} hard links",
                   in_quotes(name), kMaxLinks);
      }
      listing.add(name, inode.number, type);
      links += type == EXT2_FT_DIR ? 1 : 0;
    }
    // To ext4, a folder with one link has too many to count.
    all[i].links = links > kMaxLinks ? 1 : links;
    all[i].listing = listing.finish();
  }
  for (const Inode& inode : all) {
    inodes.blocks += blocks_of(inode);
  }
  return inodes;
}

}  // namespace mayfly::image
