// Tells whether a stream's first line is one that some HTTP server would take for a request.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mayfly::agent::gateway {

/// It is far more lenient than the parser that comes after it, which then refuses the odd ones. It
/// keeps only a few bytes, so no amount of padding makes it give up.
class FirstLine {
 public:
  /// Nothing while it could still turn out either way. Until then the line is no request yet.
  std::optional<bool> is_http(std::string_view more);

 private:
  enum class Stage : std::uint8_t { kBefore, kMethod, kAfterMethod };

  std::optional<bool> after_method(char c);

  Stage stage_ = Stage::kBefore;
  std::string method_;
  /// How much of " http/" the latest bytes match.
  std::size_t matched_ = 0;
};

}  // namespace mayfly::agent::gateway
