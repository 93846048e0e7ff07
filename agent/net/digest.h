// SHA-256, its HMAC, and hex digits.
#pragma once

#include <string>
#include <string_view>

namespace mayfly::agent {

/// As 64 lower-case hex digits.
std::string sha256(std::string_view bytes);

/// HMAC-SHA-256, as 32 bytes.
std::string hmac(std::string_view key, std::string_view bytes);

std::string to_hex(std::string_view bytes);

}  // namespace mayfly::agent
