// Reads through one buffer, because each new page that a restored VM touches costs a fault.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <string_view>

#include "base/fd.h"
#include "protocol/frame.h"

namespace mayfly::rootfs {

/// One read, which is empty at the end of the file. The bytes last until the thread's next call. A
/// failure gives nothing, and sets errno.
inline std::optional<std::string_view> read_chunk(int file,
                                                  std::size_t limit = protocol::kChunkSize) {
  thread_local std::array<char, protocol::kChunkSize> buffer;
  const ssize_t count = ::read(file, buffer.data(), std::min(limit, buffer.size()));
  return count < 0 ? std::nullopt : std::optional(std::string_view(buffer.data(), count));
}

inline std::optional<std::string_view> read_chunk(const base::Fd& file,
                                                  std::size_t limit = protocol::kChunkSize) {
  return read_chunk(file.get(), limit);
}

/// Whether a read of a non-blocking stream met its end. A terminal's end is an error.
inline bool is_end(const std::optional<std::string_view>& chunk) {
  return chunk ? chunk->empty() : errno != EAGAIN;
}

/// What a non-blocking stream holds now, which may be nothing. Closes it at its end.
inline std::string_view read_or_close(base::Fd& stream) {
  const auto chunk = read_chunk(stream);
  if (is_end(chunk)) {
    stream = {};
  }
  return chunk.value_or("");
}

}  // namespace mayfly::rootfs
