// Bodies as a server compresses them.
#pragma once

#include <brotli/encode.h>
#include <zlib.h>
#include <zstd.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace mayfly::tests {

/// `coding` is a Content-Encoding, or "raw" for deflate with no header.
inline std::string compressed_as(std::string_view coding, std::string text) {
  std::string out(text.size() + text.size() / 8 + 256, '\0');
  auto* const from = reinterpret_cast<std::uint8_t*>(text.data());
  auto* const to = reinterpret_cast<std::uint8_t*>(out.data());
  std::size_t size = out.size();
  if (coding == "br") {
    ::BrotliEncoderCompress(1, 16, BROTLI_MODE_GENERIC, text.size(), from, &size, to);
  } else if (coding == "zstd") {
    size = ::ZSTD_compress(to, size, from, text.size(), 1);
  } else {
    z_stream stream{.next_in = from,
                    .avail_in = static_cast<uInt>(text.size()),
                    .next_out = to,
                    .avail_out = static_cast<uInt>(size)};
    const int window = coding == "gzip" ? 31 : coding == "raw" ? -15 : 15;
    deflateInit2(&stream, 1, Z_DEFLATED, window, 8, Z_DEFAULT_STRATEGY);
    ::deflate(&stream, Z_FINISH);
    size = stream.total_out;
    ::deflateEnd(&stream);
  }
  out.resize(size);
  return out;
}

}  // namespace mayfly::tests
