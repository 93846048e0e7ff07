// Runs one of the host's programs to its end.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/process.h"

namespace mayfly::image {

/// Returns the program's last line if it fails. `watch` is called every second and at the end, and
/// stops the program by throwing.
std::optional<std::string> complaint_of(base::Command command,
                                        const std::function<void()>& watch = {});

}  // namespace mayfly::image
