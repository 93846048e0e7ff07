// Turns --put arguments into the files that they stand for.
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

}  // namespace mayfly::api::cli
