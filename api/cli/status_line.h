// Shows a person, on stderr, what mayfly is busy with.
#pragma once

#include <functional>
#include <string_view>

namespace mayfly::api::cli {

/// On a terminal each status replaces the last. Elsewhere each is a line.
void show_status(std::string_view text);
void clear_status();

/// A line that stays.
void show_message(std::string_view text);

/// Runs `step`. If it throws an Error, shows the message and returns false.
bool try_or_show_error(const std::function<void()>& step);

}  // namespace mayfly::api::cli
