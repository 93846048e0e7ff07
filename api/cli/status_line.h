// Shows a person, on stderr, what mayfly is busy with.
#pragma once

#include <string_view>

namespace mayfly::api::cli {

/// On a terminal each status replaces the last. Elsewhere each is a line.
void show_status(std::string_view text);
void clear_status();

/// A line that stays.
void show_message(std::string_view text);

}  // namespace mayfly::api::cli
