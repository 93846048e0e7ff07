// Replaces the secrets in one HTTP reply that has a body, and chooses its new framing.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/gateway/filters/filter.h"
#include "agent/gateway/masking/decompressor.h"
#include "agent/gateway/masking/masker.h"

namespace mayfly::agent::gateway {

/// A guest could fetch a secret in ranges that are each too short to be recognised. So the server
/// is asked for a margin around a range, which is searched with it and then cut off.
///
/// With only `last`, it is that many bytes from the end, as in the header.
struct ByteRange {
  std::optional<std::uint64_t> first;
  std::optional<std::uint64_t> last;
  std::uint64_t margin = 0;
};

/// Returns what the guest asked for. A request for several ranges becomes one for the whole, as
/// HTTP allows.
std::optional<ByteRange> widen_range(Head& request, std::uint64_t margin);

/// The part of a reply's body that goes to the guest.
struct Slice {
  std::uint64_t skipped = 0;
  std::uint64_t size = 0;
};

/// Makes the head of a 206 into that of the reply to `wanted`, which may be a 416.
Slice narrow_range(Head& reply, const ByteRange& wanted);

/// The facts about a request that decide how its reply is treated.
struct Expectation {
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

  /// Takes the part's content, does a bounded amount of work, and puts the result in its place.
  void filter(Part& part);
  bool has_work() const {
    return has_ended_ || (!is_gathering_ && (!masker_ || is_paused_ || has_input()));
  }

  /// How long the server may be silent before a pause is due. Nothing if nothing is held back.
  std::optional<std::chrono::milliseconds> patience() const;

 private:
  void take(Part& part);
  bool pass_whole(Part& part);
  void pass_head(Part& part);
  void choose_treatment();
  void reframe();
  void drop_digests();
  void search_some();
  bool has_input() const {
    return read_ < input_.size() || (decompressor_ && decompressor_->has_more());
  }
  std::string release(std::string body, bool is_last);

  Patterns& patterns_;
  Head head_;
  const Expectation expected_;
  /// Both describe how the server framed the body.
  bool has_length_ = false;
  bool ends_with_connection_ = false;
  std::unique_ptr<Decompressor> decompressor_;

  std::string input_;
  std::size_t read_ = 0;
  std::vector<Field> trailers_;
  bool is_gathering_ = false;
  bool is_paused_ = false;
  bool has_ended_ = false;

  /// These are set by choose_treatment().
  std::optional<Masker> masker_;
  std::optional<Slice> slice_;
  /// For a compressed file, whose bytes wait in `delayed_` until their content has been searched.
  std::optional<Masker> content_;
  std::string delayed_;
};

}  // namespace mayfly::agent::gateway
