// Replaces secrets in a stream of bytes, however the stream is split.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "agent/gateway/masking/patterns.h"
#include "agent/net/http_parser.h"

namespace mayfly::agent::gateway {

class Masker {
 public:
  /// With kSame, a replacement is cut or padded to the size of what it replaces.
  enum class Size : std::uint8_t { kAny, kSame };

  explicit Masker(Patterns& patterns, Size size = Size::kAny) : patterns_(patterns), size_(size) {}

  void push(std::string_view bytes);

  /// What may go on while more is on its way. It leaves the end of an unfinished line, whatever
  /// that holds. If only the start of a secret were left, a guest that had its own guesses repeated
  /// could read the secret off the sizes of the pieces.
  std::string take();

  /// For when the stream pauses: all but what may be the start of a secret.
  std::string take_all() { return std::exchange(ready_, {}); }

  /// All that is left at the end of the stream. Another stream may follow.
  std::string finish();

  /// What take_all() would give.
  std::size_t ready_bytes() const { return ready_.size(); }
  bool has_found() const { return has_found_; }

 private:
  static constexpr std::size_t kTailBytes = 1024;

  void search(bool is_at_end);

  Patterns& patterns_;
  Size size_;
  std::string ready_;
  std::string undecided_;
  /// How much of that is part of a match that has been replaced.
  std::size_t replaced_ = 0;
  bool has_found_ = false;
};

std::string masked(Patterns& patterns, std::string_view text,
                   Masker::Size size = Masker::Size::kAny);

/// Both leave alone the fields that frame the body.
void mask_fields(Patterns& patterns, std::vector<Field>& fields);
void mask_head(Patterns& patterns, Head& reply);

}  // namespace mayfly::agent::gateway
