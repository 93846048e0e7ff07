// Reads one character that a server has escaped for a URL, for JSON or another string literal, or
// for HTML.
#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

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
  explicit Escape(std::string_view text) : text_(text) {
    std::size_t at = 1;
    if (text.front() == '\\') {
      while (at <= kMaxBackslashes && skip(at, "\\")) {
        add('\\', at);
      }
      read_backslashed(at);
      return;
    }
    const bool is_percent = text.front() == '%';
    int depth = 0;
    do {
      if (is_percent) {
        read_percent(at);
      } else {
        read_entity(at);
      }
    } while (++depth < kMaxEscapeDepth && skip(at, is_percent ? "25" : "amp;"));
  }

  std::span<const Reading> readings() const { return {readings_.data(), count_}; }

  /// Whether more text could add a reading.
  bool is_unfinished() const { return is_unfinished_; }

 private:
  static constexpr int kMaxEscapeDepth = 3;
  static constexpr std::size_t kMaxBackslashes = (1 << kMaxEscapeDepth) - 1;

  static constexpr auto kEntities =
      std::to_array<std::pair<std::string_view, char>>({{"amp;", '&'},
                                                        {"lt;", '<'},
                                                        {"gt;", '>'},
                                                        {"quot;", '"'},
                                                        {"apos;", '\''},
                                                        {"sol;", '/'},
                                                        {"plus;", '+'},
                                                        {"equals;", '='}});

  void read_percent(std::size_t at) {
    if (char32_t code = 0; read_number(at, 16, 2, 2, code)) {
      add(code, at);
    }
  }

  void read_backslashed(std::size_t at) {
    char32_t code = 0;
    if (skip(at, "x")) {
      read_percent(at);
    } else if (skip(at, "u")) {
      if (!read_number(at, 16, 4, 4, code)) {
        return;
      }
      if (char32_t low = 0;
          code >> 10 == 0xd800 >> 10 && skip(at, "\\u") && read_number(at, 16, 4, 4, low)) {
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
      }
      add(code, at);
    } else if (at < text_.size() && std::string_view("\"'/").contains(text_[at])) {
      add(static_cast<unsigned char>(text_[at]), at + 1);
    }
  }

  void read_entity(std::size_t at) {
    if (skip(at, "#")) {
      const int radix = skip(at, "x") || skip(at, "X") ? 16 : 10;
      if (char32_t code = 0; read_number(at, radix, 1, 7, code) && skip(at, ";")) {
        add(code, at);
      }
      return;
    }
    for (const auto& [name, character] : kEntities) {
      if (skip(at, name)) {
        add(static_cast<unsigned char>(character), at);
        return;
      }
    }
  }

  /// These two move `at` past what they have found.
  bool skip(std::size_t& at, std::string_view word) {
    const std::string_view rest = text_.substr(at);
    if (rest.starts_with(word)) {
      at += word.size();
      return true;
    }
    is_unfinished_ = is_unfinished_ || word.starts_with(rest);
    return false;
  }

  bool read_number(std::size_t& at, int radix, std::size_t fewest, std::size_t most,
                   char32_t& code) {
    const std::string_view digits = text_.substr(at, most);
    std::uint32_t number = 0;
    const std::size_t size =
        std::from_chars(digits.begin(), digits.end(), number, radix).ptr - digits.begin();
    is_unfinished_ = is_unfinished_ || (size == digits.size() && size < most);
    at += size;
    code = number;
    return size >= fewest;
  }

  void add(char32_t code, std::size_t size) { readings_.at(count_++) = {code, size}; }

  std::string_view text_;
  std::array<Reading, 8> readings_{};
  std::size_t count_ = 0;
  bool is_unfinished_ = false;
};

}  // namespace mayfly::agent::gateway
