// Replaces the secrets in one HTTP reply that has a body, and frames the result, with no I/O.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/gateway/filters/byte_range.h"
#include "agent/gateway/filters/decompressor.h"
#include "agent/gateway/filters/masker.h"

namespace mayfly::agent::traffic {

/// What a reply's treatment depends on in its request.
struct Expectation {
  bool is_head = false;
  bool is_upgrade = false;
  bool is_http_1_0 = false;
  bool accepts_compression = false;
  std::optional<ByteRange> range;
};

/// A placeholder is not of its secret's size, and a head goes out before its body has been seen.
///
/// - A short body of a stated length is gathered. It then goes on as it came, or with a new length.
/// - A file, whose length or bytes the guest may check, keeps its length and its compression.
/// - Anything else is a stream, which goes on decompressed and in chunks.
class MaskedReply {
 public:
  static constexpr std::size_t kMaxGatheredBytes = 256 * 1024;

  MaskedReply(Patterns& patterns, Head head, const Expectation& expected);

  void push(std::string_view body) { input_ += body; }
  void end(std::vector<Field> trailers);

  /// How long the server may be silent before pause() is due; nothing if nothing is held back.
  std::optional<std::chrono::milliseconds> patience() const;
  void pause();

  /// The connection has ended, in an orderly way or not.
  void hang_up(bool is_orderly);

  /// Does a bounded amount of work, and returns what the guest gets for it.
  std::string step();
  bool has_work() const;
  bool is_done() const { return is_done_; }

 private:
  enum class Framing : std::uint8_t { kLength, kChunks, kUntilClosed };

  std::optional<std::string> as_whole();
  std::string start();
  void reframe();
  void drop_digests();
  void search_some();
  bool has_input() const;
  std::string framed(std::string body);

  Patterns& patterns_;
  Head head_;
  const Expectation expected_;
  /// The server's, and from start() on, the guest's.
  Framing framing_ = Framing::kUntilClosed;
  bool ends_with_connection_ = false;
  std::unique_ptr<Decompressor> decompressor_;

  std::string input_;
  std::size_t read_ = 0;
  std::vector<Field> trailers_;
  bool is_gathering_ = false;
  bool is_paused_ = false;
  bool has_ended_ = false;
  bool is_done_ = false;

  /// From start() on.
  std::optional<Masker> masker_;
  std::optional<Slice> slice_;
  /// For a compressed file, whose bytes wait in `delayed_` until their content has been searched.
  std::optional<Masker> content_;
  std::string delayed_;
};

}  // namespace mayfly::agent::traffic
