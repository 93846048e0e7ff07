// Cuts a stream of output without splitting a character.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace mayfly::api {

/// Keeps the start and the end of a stream of any length, in bounded memory.
class ClippedOutput {
 public:
  explicit ClippedOutput(std::size_t limit) : limit_(limit) {}

  void append(std::string_view bytes);

  bool is_clipped() const { return total_ > limit_; }

  /// At most `limit` of the stream's bytes. A cut splits no character, and a line marks it.
  std::string text() const;

  /// The same for a limit in characters, of which this holds a quarter as many as bytes.
  bool is_longer_than(std::size_t characters) const;
  std::string text_of(std::size_t characters) const;

 private:
  std::string joined(std::string_view head, std::string_view tail) const;

  std::size_t limit_;
  std::uint64_t total_ = 0;
  std::string head_;
  std::string tail_;
};

/// Holds back the start of a UTF-8 character until the rest of it has come.
class WholeCharacters {
 public:
  std::string pass(std::string_view bytes);
  std::string rest() { return std::exchange(held_, {}); }

 private:
  std::string held_;
};

}  // namespace mayfly::api
