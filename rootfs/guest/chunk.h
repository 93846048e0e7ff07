// Reads through one buffer, because each new page that a restored VM touches costs a fault.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "base/file.h"
#include "protocol/frame.h"

namespace mayfly::rootfs {

/// One read, which is empty at the end of the file. The bytes last until the next call.
inline std::string_view read_chunk(int fd, std::string_view what,
                                   std::size_t limit = protocol::kChunkSize) {
  thread_local std::array<char, protocol::kChunkSize> buffer;
  return base::read_some(fd, std::span(buffer).first(std::min(limit, buffer.size())), what);
}

}  // namespace mayfly::rootfs
