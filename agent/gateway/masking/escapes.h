// Reads one character that a server has escaped for a URL, for JSON or another string literal, or
// for HTML.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

namespace mayfly::agent::gateway {

inline bool starts_escape(char c) { return c == '%' || c == '\\' || c == '&'; }

/// Text may have been escaped up to three times over, so "%2541" is read both as '%' and as 'A'.
class Escape {
 public:
  struct Reading {
    /// A code point, or a byte.
    char32_t code;
    /// How much of the text it takes.
    std::size_t size;
  };

  /// `text` starts with a character for which starts_escape() holds.
  explicit Escape(std::string_view text);

  std::span<const Reading> readings() const { return {readings_.data(), count_}; }

  /// Whether more text could add a reading.
  bool is_unfinished() const { return is_unfinished_; }

 private:
  void read_percent(std::size_t at);
  void read_backslashed(std::size_t at);
  void read_entity(std::size_t at);

  /// These two move `at` past what they have found.
  bool skip(std::size_t& at, std::string_view word);
  bool read_number(std::size_t& at, int radix, std::size_t fewest, std::size_t most,
                   char32_t& code);
  void add(char32_t code, std::size_t size) { readings_.at(count_++) = {code, size}; }

  std::string_view text_;
  std::array<Reading, 8> readings_{};
  std::size_t count_ = 0;
  bool is_unfinished_ = false;
};

}  // namespace mayfly::agent::gateway
