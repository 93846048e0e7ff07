#include "agent/store/audit/redact.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "agent/net/digest.h"
#include "agent/store/audit/credentials.h"

namespace mayfly::agent {
namespace {

using Env = std::map<std::string, std::string>;

constexpr std::string_view kHidden = "[hidden]";
constexpr std::string_view kKeyStart = "mf-";

constexpr std::size_t kStartBytes = 256;

/// This much of a key is hidden even without the rest, which the cut may have taken.
constexpr std::size_t kTellingBytes = 8;

/// Where the first key at or after `from` starts and ends. Both are text.size() if there is none.
std::pair<std::size_t, std::size_t> find_key(std::string_view text, std::size_t from) {
  for (std::size_t at = from; (at = text.find(kKeyStart, at)) != text.npos; ++at) {
    const std::size_t digits = at + kKeyStart.size();
    const std::size_t end =
        std::min(text.find_first_not_of("0123456789abcdef", digits), text.size());
    if (end - digits >= kTellingBytes) {
      return {at, end};
    }
  }
  return {text.size(), text.size()};
}

std::string safe_start(std::string_view text, const Env& env) {
  // Keys are looked for a little past the cut, so that one which spans it is known.
  std::array<bool, kStartBytes + kKeyStart.size() + kTellingBytes> hidden{};
  for (const auto& [name, value] : env) {
    for (const std::string_view part : find_credential(text, kStartBytes, name, value)) {
      const auto place = [&](const char* byte) {
        return hidden.begin() + std::min<std::size_t>(byte - text.data(), hidden.size());
      };
      std::fill(place(part.data()), place(part.data() + part.size()), true);
    }
  }
  text = text.substr(0, hidden.size());
  for (std::size_t at = 0; at < text.size();) {
    const auto [start, end] = find_key(text, at);
    std::fill(hidden.begin() + start, hidden.begin() + end, true);
    at = end;
  }

  std::size_t cut = std::min(text.size(), kStartBytes);
  while (cut < text.size() && cut > kStartBytes - 3 && (text[cut] & 0xc0) == 0x80) {
    --cut;
  }
  std::string shown;
  for (std::size_t at = 0; at < cut; ++at) {
    if (!hidden[at]) {
      shown += text[at];
    } else if (at == 0 || !hidden[at - 1]) {
      shown += kHidden;
    }
  }
  return shown;
}

}  // namespace

base::Json describe_code(std::string_view code, const Env& env) {
  return {{"bytes", code.size()}, {"sha256", sha256(code)}, {"start", safe_start(code, env)}};
}

std::string without_keys(std::string_view text) {
  std::string shown;
  for (std::size_t at = 0; at < text.size();) {
    const auto [start, end] = find_key(text, at);
    shown.append(text.substr(at, start - at)).append(start == end ? "" : kHidden);
    at = end;
  }
  return shown;
}

}  // namespace mayfly::agent
