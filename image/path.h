// Paths within an image. A name is any bytes but NUL and '/'.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace mayfly::image {

/// The names in a path, without the empty ones and ".".
std::vector<std::string_view> split_path(std::string_view path);

/// The names from the root to what a tar calls `path`. A ".." cancels the name before it, as in
/// other readers of layers. Refuses a path that leaves the root or passes a limit.
std::vector<std::string_view> names_from_root(std::string_view path);

/// Untrusted text in quotes, fit for a message of one line.
std::string in_quotes(std::string_view text);

}  // namespace mayfly::image
