// Takes JSON apart as text, so that what passes through keeps its order and its numbers.
//
// Whatever is given here has been parsed before, or is empty.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace mayfly::api::mcp {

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

bool is_utf8(std::string_view text);

}  // namespace mayfly::api::mcp
