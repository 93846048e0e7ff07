// Paths that the agent names, and the errors about them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/fd.h"

namespace mayfly::rootfs {

/// Absolute, and with no slash at its end unless it is the root. Throws if no file could have it.
std::string whole_path(std::string_view path);

/// Of a whole path. The root is its own folder, and its own name.
std::string folder_of(const std::string& path);
std::string name_of(const std::string& path);

/// As openat, with the RESOLVE_ flags of openat2. It sets errno if it fails. It never follows the
/// likes of /proc/1/root, which would lead our own threads out of a Confinement.
base::Fd open_at(int folder, const std::string& path, int flags, mode_t mode = 0,
                 std::uint64_t resolve = 0);

/// As `mkdir -p`. It sets errno if it fails.
[[nodiscard]] bool make_folders(const std::string& path);

/// Throws "cannot <verb> <path>: <the code in words>", of the kind that fits.
[[noreturn]] void fail_on_path(std::string_view verb, std::string_view path, int code);

/// Throws in the same way unless the mode is a regular file's.
void require_regular(std::string_view verb, std::string_view path, mode_t mode);

}  // namespace mayfly::rootfs
