#include "agent/gateway/masking/decompressor.h"

#include <brotli/decode.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "agent/gateway/filters/filter.h"

namespace mayfly::agent::gateway {
namespace {

/// Servers put these in Content-Encoding for bodies that are not compressed.
constexpr auto kPlainCodings = std::to_array<std::string_view>(
    {"", "identity", "none", "binary", "utf-8", "utf8", "aws-chunked"});

class Zlib final : public Decompressor {
 public:
  Zlib() = default;
  Zlib(const Zlib&) = delete;
  ~Zlib() override { ::inflateEnd(&stream_); }

 private:
  Step step(std::string_view in, std::span<char> out) override {
    if (stream_.state == nullptr) {
      // "deflate" should have zlib's header, but some servers leave it out.
      const bool has_header = in.starts_with('\x1f') || (in.front() & 0x0f) == Z_DEFLATED;
      constexpr int kEitherHeader = 32;
      if (inflateInit2(&stream_, has_header ? MAX_WBITS + kEitherHeader : -MAX_WBITS) != Z_OK) {
        return {.has_failed = true};
      }
    }
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(in.data()));
    stream_.avail_in = in.size();
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = out.size();
    const int result = ::inflate(&stream_, Z_SYNC_FLUSH);
    const Step made{in.size() - stream_.avail_in, out.size() - stream_.avail_out,
                    result == Z_STREAM_END,
                    result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR};
    if (made.is_at_end) {
      // Another member may follow.
      ::inflateReset(&stream_);
    }
    return made;
  }

  z_stream stream_{};
};

class LargeWindow {
 public:
  LargeWindow() {
    if (in_use++ >= Decompressor::kMaxWithLargeWindow) {
      --in_use;
      refuse("the agent is at its limit of {} replies in br or zstd at once",
             Decompressor::kMaxWithLargeWindow);
    }
  }
  LargeWindow(const LargeWindow&) = delete;
  ~LargeWindow() { --in_use; }

  static inline std::atomic<int> in_use = 0;
};

class Brotli final : public Decompressor {
  Step step(std::string_view in, std::span<char> out) override {
    std::size_t unread = in.size();
    std::size_t room = out.size();
    const auto* from = reinterpret_cast<const std::uint8_t*>(in.data());
    auto* to = reinterpret_cast<std::uint8_t*>(out.data());
    const BrotliDecoderResult result =
        ::BrotliDecoderDecompressStream(state_.get(), &unread, &from, &room, &to, nullptr);
    return {in.size() - unread, out.size() - room, result == BROTLI_DECODER_RESULT_SUCCESS,
            result == BROTLI_DECODER_RESULT_ERROR};
  }

  LargeWindow window_;
  std::unique_ptr<BrotliDecoderState, void (*)(BrotliDecoderState*)> state_{
      ::BrotliDecoderCreateInstance(nullptr, nullptr, nullptr), ::BrotliDecoderDestroyInstance};
};

class Zstd final : public Decompressor {
 public:
  /// RFC 9659 limits the window to 8 MiB in HTTP.
  Zstd() { ::ZSTD_DCtx_setParameter(state_.get(), ZSTD_d_windowLogMax, 23); }

 private:
  Step step(std::string_view in, std::span<char> out) override {
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const std::size_t result = ::ZSTD_decompressStream(state_.get(), &to, &from);
    return {from.pos, to.pos, result == 0, ::ZSTD_isError(result) != 0};
  }

  LargeWindow window_;
  std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> state_{::ZSTD_createDCtx(),
                                                                 ::ZSTD_freeDCtx};
};

}  // namespace

std::unique_ptr<Decompressor> Decompressor::make(std::string_view coding) {
  if (coding == "gzip" || coding == "x-gzip" || coding == "deflate") {
    return std::make_unique<Zlib>();
  }
  if (coding == "br") {
    return std::make_unique<Brotli>();
  }
  if (coding == "zstd") {
    return std::make_unique<Zstd>();
  }
  // The name is not quoted, since the guest reads this and the server chose it.
  if (std::ranges::find(kPlainCodings, coding) == kPlainCodings.end()) {
    refuse("its Content-Encoding is not one of gzip, deflate, br and zstd");
  }
  return nullptr;
}

std::string_view Decompressor::take(std::string_view& bytes) {
  if (bytes.empty() && !has_more_) {
    return {};
  }
  const Step made = step(bytes, buffer_);
  if (made.has_failed || (!bytes.empty() && made.read + made.written == 0)) {
    refuse("its body is not compressed as Content-Encoding says, or needs too large a window");
  }
  bytes.remove_prefix(made.read);
  is_at_end_ = made.is_at_end;
  has_more_ = made.written == buffer_.size() && !is_at_end_;
  return {buffer_.data(), made.written};
}

void Decompressor::require_whole() const {
  if (!is_at_end_) {
    refuse("its compressed body stops short of its end");
  }
}

}  // namespace mayfly::agent::gateway
