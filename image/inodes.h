// Numbers a tree's nodes as ext4's inodes, lays out its folders and counts the blocks it all takes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "image/tree.h"

namespace mayfly::image {

inline constexpr std::uint32_t kInodeBytes = 256;
/// A symlink's target that is shorter than this is kept in the inode.
inline constexpr std::size_t kInlineTargetBytes = 60;

struct Inode {
  const Node* node;
  std::uint32_t number;
  std::uint32_t links;
  /// A folder's blocks, as they go on the disk. libext2fs would search a folder for every name that
  /// it adds, which is quadratic.
  std::string listing;
};

struct Inodes {
  /// The root, and then the others, whose numbers follow the reserved ones with no gaps.
  std::vector<Inode> all;
  /// With room to spare for the trees that map fragmented files.
  std::uint64_t blocks = 0;
};

constexpr std::uint64_t blocks_for(std::uint64_t bytes) {
  return (bytes + kBlockBytes - 1) / kBlockBytes;
}

/// Leaves out device nodes and sockets. The result points into the tree.
Inodes inodes_of(const Tree& tree);

}  // namespace mayfly::image
