// The patterns of --exclude, which are like those of .gitignore.
#pragma once

#include <string>
#include <vector>

#include "agent/store/folders.h"

namespace mayfly::api::cli {

class Exclusions {
 public:
  /// A pattern with no slash fits a name at any depth. One with a slash fits a path from `root`,
  /// and also a path as a shell would take it.
  Exclusions(const std::vector<std::string>& patterns, const agent::Path& root);

  /// Whether a pattern fits this path from the root, or a folder above it.
  bool cover(const std::string& path) const;

 private:
  void add_path(const std::string& pattern);

  struct Glob {
    std::string text;
    int flags;
  };

  std::vector<std::string> names_;
  std::vector<Glob> paths_;
};

}  // namespace mayfly::api::cli
