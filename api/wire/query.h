// The part of a URL after its question mark.
#pragma once

#include <ranges>
#include <string>
#include <vector>

#include "agent/net/url.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api {

/// Throws kInvalid for a malformed escape.
inline std::vector<std::pair<std::string, std::string>> parse_query(std::string_view query) {
  const auto decode = [](std::string_view text) {
    auto plain = agent::url_decoded(text, true);
    if (!plain) {
      base::fail(base::ErrorKind::kInvalid, "the query has a malformed escape in \"{}\"",
                 base::printable(text));
    }
    return std::move(*plain);
  };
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
