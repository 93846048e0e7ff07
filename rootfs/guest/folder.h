// Reads and removes folders that code may be changing meanwhile.
#pragma once

#include <functional>
#include <string>

#include "base/fd.h"

namespace mayfly::rootfs {

/// In no order, and without the two dots. `path` names the folder in errors.
void for_each_name(const base::Fd& folder, const std::string& path,
                   const std::function<void(const char*)>& visit);

/// Removes what is at a whole path, to any depth. It follows no link, and enters no mount.
void remove_tree(const std::string& path);

}  // namespace mayfly::rootfs
