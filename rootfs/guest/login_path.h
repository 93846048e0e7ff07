// Gives a login shell back the PATH that it was started with, which most /etc/profile files reset.
#pragma once

#include <string>

namespace mayfly::rootfs {

/// A copy of PATH, which code is given unless its PATH is the usual one.
inline constexpr const char* kLoginPathVariable = "MAYFLY_PATH";

/// Adds a last line to the profile, once, if there is such a file.
void restore_path_after(const std::string& profile);

}  // namespace mayfly::rootfs
