// HTTP's chunked transfer coding, for writing.
#pragma once

#include <string>
#include <string_view>

#include <fmt/core.h>

namespace mayfly::agent {

inline constexpr std::string_view kLastChunk = "0\r\n\r\n";

/// `bytes` must not be empty: that would end the body.
inline std::string chunk_of(std::string_view bytes) {
  return fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes);
}

}  // namespace mayfly::agent
