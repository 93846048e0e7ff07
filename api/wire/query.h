// The part of a URL after its question mark.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace mayfly::api {

/// Throws kInvalid for a malformed escape.
std::vector<std::pair<std::string, std::string>> parse_query(std::string_view query);

}  // namespace mayfly::api
