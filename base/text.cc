#include "base/text.h"

#include <algorithm>
#include <cctype>

#include <fmt/core.h>

namespace mayfly::base {

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string fold(std::string_view name) {
  std::string folded(trim(name));
  std::ranges::transform(folded, folded.begin(), [](unsigned char c) { return std::tolower(c); });
  return folded;
}

std::string printable(std::string_view text, std::size_t limit) {
  std::string safe;
  unsigned char previous = 0;
  for (const unsigned char byte : text.substr(0, limit)) {
    // Terminals also obey U+0080 to U+009F, which UTF-8 writes as C2 80 to C2 9F.
    if (previous == 0xc2 && byte >= 0x80 && byte <= 0x9f) {
      safe.pop_back();
      safe += fmt::format("\\x{:02x}", byte);
    } else if ((byte >= ' ' && byte != 0x7f) || byte == '\t' || byte == '\n') {
      safe += static_cast<char>(byte);
    } else if (byte != '\r') {
      safe += fmt::format("\\x{:02x}", byte);
    }
    previous = byte == '\r' ? previous : byte;
  }
  return text.size() > limit ? safe + "..." : safe;
}

std::string_view last_lines(std::string_view text, std::size_t count) {
  text = trim(text);
  std::size_t start = text.size();
  for (; count > 0 && start != std::string_view::npos && start > 0; --count) {
    start = text.rfind('\n', start - 1);
  }
  return start == std::string_view::npos ? text : trim(text.substr(start));
}

}  // namespace mayfly::base
