// Turns --put and --exclude into the files that they stand for.
#pragma once

#include <string>
#include <vector>

#include "agent/store/folders.h"

namespace mayfly::api::cli {

struct Upload {
  agent::Path local;
  std::string guest;
};

/// The name that `source` gets inside a folder. As with cp, "data/" is data, and "data/." has none,
/// since it stands only for what the folder holds.
std::string name_in_folder(const agent::Path& source);

/// Each argument is LOCAL[:GUEST]. `exclude` applies to what folders hold. Throws for a file that
/// is missing or unreadable.
std::vector<Upload> find_uploads(const std::vector<std::string>& arguments,
                                 const std::vector<std::string>& exclude = {});

/// The patterns of --exclude, which are like those of .gitignore.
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
