#include "base/error.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <system_error>
#include <utility>

namespace mayfly::base {
namespace {

constexpr std::array<std::string_view, std::to_underlying(ErrorKind::kSystem) + 1> kNames = {
    "invalid_request", "unauthorized",      "not_found",
    "conflict",        "too_large",         "busy",
    "corrupt",         "guest_failed",      "forbidden",
    "over_limit",      "file_not_found",    "is_a_directory",
    "not_a_directory", "permission_denied", "host_failed"};

}  // namespace

std::string_view name_of(ErrorKind kind) { return kNames.at(std::to_underlying(kind)); }

ErrorKind error_kind_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  return found == kNames.end() ? ErrorKind::kSystem
                               : static_cast<ErrorKind>(found - kNames.begin());
}

std::string describe_errno(int code) {
  std::string text = std::generic_category().message(code);
  text.front() = static_cast<char>(std::tolower(text.front()));
  return text;
}

}  // namespace mayfly::base
