#include "agent/hosting/json_text.h"

#include <charconv>
#include <span>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text.h"

namespace mayfly::agent::hosting {
namespace {

constexpr std::size_t kMaxOutlineBytes = 4096;
constexpr std::string_view kReplacementEscape = "\\ufffd";

enum class Surrogate : std::uint8_t { kNone, kHigh, kLow };

/// What the escape at the start of the text stands for.
Surrogate surrogate_at(std::string_view text) {
  unsigned unit = 0;
  if (text.starts_with("\\u") && text.size() >= kReplacementEscape.size()) {
    std::from_chars(text.data() + 2, text.data() + kReplacementEscape.size(), unit, 16);
  }
  if (unit < 0xd800 || unit > 0xdfff) {
    return Surrogate::kNone;
  }
  return unit < 0xdc00 ? Surrogate::kHigh : Surrogate::kLow;
}

/// Where the string that opens at `at` closes.
std::size_t closing_quote(std::string_view json, std::size_t at) {
  while (++at < json.size() && json[at] != '"') {
    at += json[at] == '\\' ? 1 : 0;
  }
  return at;
}

/// What lies between the commas of an array or an object, whichever `opening` starts.
std::vector<std::string_view> pieces_of(std::string_view json, char opening) {
  std::vector<std::string_view> pieces;
  if (!json.starts_with(opening)) {
    return pieces;
  }
  int depth = 0;
  for (std::size_t at = 1, start = 1; at < json.size(); ++at) {
    const char each = json[at];
    if (each == '"') {
      at = closing_quote(json, at);
    } else if (each == '[' || each == '{') {
      ++depth;
    } else if (((each == ']' || each == '}') && depth-- == 0) || (each == ',' && depth == 0)) {
      if (const auto piece = base::trim(json.substr(start, at - start)); !piece.empty()) {
        pieces.push_back(piece);
      }
      start = at + 1;
    }
  }
  return pieces;
}

std::string decoded(std::string_view string) {
  return string.contains('\\') ? base::Json::parse(string).get<std::string>()
                               : std::string(string.substr(1, string.size() - 2));
}

std::string name_of_member(std::string_view member) {
  return decoded(member.substr(0, closing_quote(member, 0) + 1));
}

std::string with_text(std::string_view json, std::span<const std::string_view> path,
                      std::string_view value) {
  if (path.empty()) {
    return std::string(value);
  }
  const std::string_view old = text_at(json, {path.front()});
  if (old.empty() && value.empty()) {
    return std::string(json);
  }
  const auto is_it = [&](std::string_view each) { return name_of_member(each) == path.front(); };
  std::vector<std::string_view> members = pieces_of(json, '{');
  const auto place = std::ranges::find_if(members, is_it) - members.begin();
  std::erase_if(members, is_it);
  const std::string inner = with_text(old, path.subspan(1), value);
  const std::string member = json_string(path.front()) + ":" + inner;
  if (!inner.empty()) {
    members.insert(members.begin() + place, member);
  }
  return fmt::format("{{{}}}", fmt::join(members, ","));
}

}  // namespace

std::string_view text_at(std::string_view json, JsonPath path) {
  for (const std::string_view name : path) {
    for (const std::string_view member : pieces_of(std::exchange(json, {}), '{')) {
      if (name_of_member(member) == name) {
        json = base::trim(member.substr(member.find(':', closing_quote(member, 0)) + 1));
      }
    }
  }
  return json;
}

std::string string_at(std::string_view json, JsonPath path) {
  const std::string_view text = text_at(json, path);
  return text.starts_with('"') ? decoded(text) : "";
}

std::string with_text_at(std::string_view json, JsonPath path, std::string_view value) {
  return with_text(json, path, value);
}

std::vector<std::string_view> items_of(std::string_view array) { return pieces_of(array, '['); }

std::string array_of(const std::vector<std::string>& items) {
  return fmt::format("[{}]", fmt::join(items, ","));
}

std::string json_string(std::string_view text) { return base::to_json_text(text); }

std::optional<std::string> without_lone_surrogates(std::string_view json) {
  constexpr std::size_t kSize = kReplacementEscape.size();
  std::optional<std::string> repaired;
  for (std::size_t at = json.find('\\'); at < json.size(); at = json.find('\\', at + 2)) {
    const Surrogate half = surrogate_at(json.substr(at));
    if (half == Surrogate::kHigh && surrogate_at(json.substr(at + kSize)) == Surrogate::kLow) {
      at += kSize;
    } else if (half != Surrogate::kNone) {
      if (!repaired) {
        repaired.emplace(json);
      }
      repaired->replace(at, kSize, kReplacementEscape);
    }
  }
  return repaired;
}

void Outline::feed(std::string_view bytes) {
  for (const char each : bytes) {
    const bool was_at_the_top = depth_ <= 1;
    if (is_in_string_) {
      is_in_string_ = is_escaped_ || each != '"';
      is_escaped_ = !is_escaped_ && each == '\\';
    } else if (each == '"') {
      is_in_string_ = true;
    } else if (each == '{' || each == '[') {
      ++depth_;
    } else if (each == '}' || each == ']') {
      --depth_;
    }
    if ((was_at_the_top || depth_ <= 1) && text_.size() < kMaxOutlineBytes) {
      text_ += each;
    }
  }
}

}  // namespace mayfly::agent::hosting
