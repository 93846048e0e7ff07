// Small operations on text that people and guests supply.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace mayfly::base {

std::string_view trim(std::string_view text);

/// A name as people type it, made comparable: trimmed, and in lower case.
std::string fold(std::string_view name);

/// At most `limit` bytes of untrusted text, fit for a message on a terminal or in a log: control
/// characters other than tab and newline become \xNN, and carriage returns are dropped.
std::string printable(std::string_view text, std::size_t limit = 200);

/// The last `count` lines, without blank space at either end.
std::string_view last_lines(std::string_view text, std::size_t count);

}  // namespace mayfly::base
