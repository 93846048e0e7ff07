// Fills a fresh ext4 file system through libext2fs, which needs neither a mount nor root.
#pragma once

#include <ext2fs/ext2fs.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "image/inodes.h"
#include "image/spool.h"

namespace mayfly::image {

class Ext4 {
 public:
  /// Opens what mke2fs made, and removes the root and lost+found that it came with.
  explicit Ext4(const std::string& file);

  bool has_room_for(const Inodes& inodes) const;

  /// Writes everything, and closes the file system.
  void fill(const Inodes& inodes, const Spool& spool);

 private:
  /// Fills a buffer from an offset in a run.
  using Contents = std::function<void(std::uint64_t, std::span<std::byte>)>;

  void write_inode(const Inode& inode, const Spool& spool);
  void write_run(ext2_extent_handle* extents, ext2_inode& inode, const Run& run,
                 const Contents& contents);
  void write_capability(std::uint32_t number, const std::string& value);

  std::unique_ptr<struct_ext2_filsys, void (*)(struct_ext2_filsys*)> system_;
  /// Every block before this is taken.
  std::uint64_t next_block_ = 0;
  std::vector<std::byte> buffer_;
};

}  // namespace mayfly::image
