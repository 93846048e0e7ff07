// Saves the files and images in a tool's result to the --out folder.
#pragma once

#include <string>

#include "agent/store/folders.h"

namespace mayfly::api::cli {

/// Returns the result, with a line that says where they are. Links are followed only in our own
/// tools' results, and only to the agent.
std::string save_files(const std::string& result, const agent::Path& folder, bool is_built_in);

}  // namespace mayfly::api::cli
