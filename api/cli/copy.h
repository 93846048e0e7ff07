// The two directions of mayfly cp. A local path may be "-", for stdin or stdout.
#pragma once

#include <string>

#include "api/cli/sandbox_files.h"

namespace mayfly::api::cli {

void copy_in(SandboxFiles& files, const std::string& from, const std::string& to);

/// Writes nothing outside `to`, whatever the guest says. A file of a folder that cannot be copied
/// is reported and passed over, and the result is then false.
bool copy_out(SandboxFiles& files, const std::string& from, const std::string& to);

/// The name that `source` gets inside a folder: "data/" is data, and "data/." has none, for it is
/// only what the folder holds.
std::string name_in_folder(const std::string& source);

}  // namespace mayfly::api::cli
