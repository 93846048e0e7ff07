// The short forms of ids that people read and type.
#pragma once

#include <string>
#include <string_view>

#include "base/text.h"

namespace mayfly::agent {

/// The prefix and the first digits, as tables and notices show an id.
inline std::string short_id(std::string_view id) {
  constexpr std::size_t kShownDigits = 12;
  return std::string(id.substr(0, id.find('-') + 1 + kShownDigits));
}

/// Whether `text` is the start of `id`, or of its digits, in any case. It needs at least one digit.
inline bool abbreviates(std::string_view text, std::string_view id) {
  const std::string start = base::fold(text);
  const std::size_t digits = id.find('-') + 1;
  return (start.size() > digits && id.starts_with(start)) ||
         (!start.empty() && id.substr(digits).starts_with(start));
}

}  // namespace mayfly::agent
