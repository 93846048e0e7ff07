// Takes JSON apart as text, so that what passes through keeps its order and its numbers.
//
// Unless a comment says otherwise, whatever is given here has been parsed before, or is empty.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mayfly::agent::hosting {

using JsonPath = std::initializer_list<std::string_view>;

/// Empty if there is none. Of two members with one name the last counts, as in the SDKs' parsers.
std::string_view text_at(std::string_view json, JsonPath path);

/// Also empty if it is not a string.
std::string string_at(std::string_view json, JsonPath path);

/// Makes the objects on the way. An empty `value` removes the member instead.
std::string with_text_at(std::string_view json, JsonPath path, std::string_view value);

/// None if it is not an array.
std::vector<std::string_view> items_of(std::string_view array);
std::string array_of(const std::vector<std::string>& items);

std::string json_string(std::string_view text);

/// Takes any text. Returns it with U+FFFD in place of each escape for half a surrogate pair, or
/// nothing if it has none. JavaScript and Python write those, and stricter parsers refuse them.
std::optional<std::string> without_lone_surrogates(std::string_view json);

/// Takes any text of any size, and keeps the start of its top level: {"a":[1],"b":2} gives
/// {"a":[],"b":2}. That can be parsed even where what was inside cannot.
class Outline {
 public:
  void feed(std::string_view bytes);
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::int64_t depth_ = 0;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

}  // namespace mayfly::agent::hosting
