// What must not reach a guest, in each of the ways that a server may spell it.
//
// No regular expression library can say whether a stream ends in the start of a match, which is
// what decides how much of the stream may go on.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace mayfly::agent::gateway {

class Patterns {
 public:
  /// A shorter text turns up in replies by chance, and replacing it would damage them.
  static constexpr std::size_t kMinBytes = 6;
  static constexpr std::size_t kMaxLogins = 16;

  struct Match {
    /// Zero if there is none.
    std::size_t size = 0;
    std::string_view replacement;
    /// Whether more text could give a match, or a longer one.
    bool may_grow = false;
  };

  Patterns();
  Patterns(const Patterns&) = delete;

  /// It is also found inside base64.
  void add_secret(std::string_view value, const std::string& placeholder);

  /// A Basic Authorization header, as the server got it and as the guest wrote it. An old one is
  /// forgotten, and then found only as any base64 is.
  void add_login(std::string sent, std::string written);

  /// The size of the longest, with nothing in it escaped.
  std::size_t longest() const { return longest_; }

  bool may_start(char c) const { return may_start_[static_cast<unsigned char>(c)]; }

  /// The longest match at the start of `text`, in which any character may be escaped. Refuses to
  /// take more steps than allow_for() has allowed.
  Match match(std::string_view text);

  /// Keeps the cost linear, even where a secret and a reply were made to be slow together.
  void allow_for(std::size_t bytes);

 private:
  struct Pattern {
    std::string text;
    std::string replacement;
    /// The guest chooses the end of a login. If it could match the start of a longer one, the guest
    /// could test guesses at a secret in that.
    bool is_login = false;
  };

  static constexpr std::int64_t kStepsPerByte = 64;
  static constexpr std::int64_t kMaxStepsSaved = 1 << 22;

  void add(std::deque<Pattern>& list, std::string text, std::string replacement);
  void follow(const Pattern& pattern, std::string_view text, Match& best);
  void spend(std::int64_t steps);

  std::deque<Pattern> secrets_;
  std::deque<Pattern> logins_;
  std::array<std::vector<const Pattern*>, 256> by_first_byte_;
  std::array<bool, 256> may_start_{};
  std::size_t longest_ = 0;
  std::int64_t steps_left_ = kMaxStepsSaved;
  /// Places in a pattern and in the text that follow() has yet to go on from.
  std::vector<std::pair<std::size_t, std::size_t>> branches_;
};

}  // namespace mayfly::agent::gateway
