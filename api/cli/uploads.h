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

/// Each argument is LOCAL[:GUEST]. `exclude` applies to what folders hold. Throws for a file that
/// is missing or unreadable.
std::vector<Upload> find_uploads(const std::vector<std::string>& arguments,
                                 const std::vector<std::string>& exclude = {});

}  // namespace mayfly::api::cli
