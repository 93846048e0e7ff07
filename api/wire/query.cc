#include "api/wire/query.h"

#include <charconv>
#include <ranges>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::api {
namespace {

std::string decode(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<unsigned char>(text[at] == '+' ? ' ' : text[at]);
    if (byte == '%') {
      const std::string_view digits = text.substr(at + 1, 2);
      if (digits.size() < 2 ||
          std::from_chars(digits.begin(), digits.end(), byte, 16).ptr != digits.end()) {
        base::fail(base::ErrorKind::kInvalid, "the query has a malformed escape, \"%{}\"",
                   base::printable(digits));
      }
      at += digits.size();
    }
    plain += static_cast<char>(byte);
  }
  return plain;
}

}  // namespace

std::vector<std::pair<std::string, std::string>> parse_query(std::string_view query) {
  std::vector<std::pair<std::string, std::string>> parameters;
  for (const auto part : std::views::split(query, '&')) {
    const std::string_view pair(part.begin(), part.end());
    const std::string_view name = pair.substr(0, pair.find('='));
    if (!pair.empty()) {
      parameters.emplace_back(decode(name),
                              decode(pair.substr(std::min(name.size() + 1, pair.size()))));
    }
  }
  return parameters;
}

}  // namespace mayfly::api
