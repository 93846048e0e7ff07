#include "agent/gateway/protocols/first_line.h"

#include <algorithm>
#include <array>

namespace mayfly::agent::gateway {
namespace {

/// With these, servers also take a line that has no version. RTSP shares OPTIONS with HTTP.
constexpr std::array<std::string_view, 7> kUsualMethods = {"GET",    "HEAD",  "POST", "PUT",
                                                           "DELETE", "PATCH", "TRACE"};
constexpr std::size_t kMethodBytesKept = 8;
constexpr std::string_view kVersionStart = " http/";

/// All that Python's server splits a line at.
bool is_blank(char c) {
  return (c >= '\t' && c <= '\r') || (c >= '\x1c' && c <= ' ') || c == '\x85' || c == '\xa0';
}

char in_lower_case(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

bool is_in_token(char c) {
  return (in_lower_case(c) >= 'a' && in_lower_case(c) <= 'z') || (c >= '0' && c <= '9') ||
         std::string_view("!#$%&'*+-.^_`|~").contains(c);
}

}  // namespace

std::optional<bool> FirstLine::is_http(std::string_view more) {
  for (const char c : more) {
    if (stage_ != Stage::kAfterMethod && is_in_token(c)) {
      stage_ = Stage::kMethod;
      if (method_.size() < kMethodBytesKept) {
        method_ += c;
      }
    } else if (stage_ != Stage::kAfterMethod && !is_blank(c)) {
      return false;
    } else if (stage_ != Stage::kBefore) {
      stage_ = Stage::kAfterMethod;
      if (const std::optional<bool> verdict = after_method(c)) {
        return verdict;
      }
    }
  }
  return std::nullopt;
}

std::optional<bool> FirstLine::after_method(char c) {
  if (c == '\n') {
    return false;
  }
  if (is_blank(c)) {
    matched_ = 1;
  } else {
    matched_ = in_lower_case(c) == kVersionStart[matched_] ? matched_ + 1 : 0;
  }
  if (matched_ == kVersionStart.size() ||
      (c == '/' && std::ranges::find(kUsualMethods, method_) != kUsualMethods.end())) {
    return true;
  }
  return std::nullopt;
}

}  // namespace mayfly::agent::gateway
