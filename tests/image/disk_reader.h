// Reads a disk back, once e2fsck has found nothing wrong with it.
#pragma once

#include <ext2fs/ext2fs.h>

#include <string>
#include <vector>

namespace mayfly::image {

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

Outcome outcome_of(const std::vector<std::string>& argv);

/// No path may lead through a symlink.
class DiskReader {
 public:
  explicit DiskReader(const std::string& file);
  DiskReader(const DiskReader&) = delete;
  ~DiskReader();

  ext2_super_block& super() const { return *system_->super; }
  ext2_ino_t number(const std::string& path) const;
  ext2_inode_large inode(const std::string& path) const;
  /// A file's bytes, or a symlink's target.
  std::string contents(const std::string& path) const;
  std::string attribute(const std::string& path, const char* name) const;
  /// Without ".", ".." and "lost+found".
  std::vector<std::string> names(const std::string& path) const;

 private:
  ext2_filsys system_ = nullptr;
};

}  // namespace mayfly::image
