// SHA-256.
#pragma once

#include <string>
#include <string_view>

namespace mayfly::agent {

/// As 64 lower-case hex digits.
std::string sha256(std::string_view bytes);

}  // namespace mayfly::agent
