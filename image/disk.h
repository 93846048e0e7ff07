// Makes a disk of the right size for a tree.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "image/spool.h"
#include "image/tree.h"

namespace mayfly::image {

/// Unless the image has its own. e2fsck takes a file system without one for damaged.
void add_lost_and_found(Tree& tree);

/// Creates `file`, an absolute path, as sparse ext4. Without a size, it has 2 GiB free.
void write_disk(const Tree& tree, const Spool& spool, const std::string& file,
                std::optional<std::uint64_t> size);

}  // namespace mayfly::image
