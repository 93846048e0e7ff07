// What a person sees: mayfly's own messages on stderr, and reports on stdout. No text in a status,
// a table or a line can drive the terminal.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "api/cli/flags/command.h"
#include "base/json.h"
#include "base/time.h"

namespace mayfly::api::cli {

/// Says what mayfly is busy with. On a terminal each status replaces the last. Elsewhere each is a
/// line.
void show_status(std::string_view text);
void clear_status();

/// A line that stays.
void show_message(std::string_view text);

/// Runs `step`. If it throws an Error, shows the message and returns false.
bool try_or_show_error(const std::function<void()>& step);

// These write to stdout.
void print(std::string_view bytes);
void print_line(std::string_view text);
inline void print_json(const base::Json& json) { print(base::to_json_text(json, 2) + "\n"); }

using Row = std::vector<std::string>;

class Table {
 public:
  explicit Table(const Row& titles) { add(titles); }

  void add(const Row& cells);

  /// The rows that were added since the last call. Columns never narrow.
  std::string take_text();

 private:
  std::vector<Row> rows_;
  std::vector<std::size_t> widths_;
};

/// Prints all of an object as JSON, or else only its member `key`.
void print_object(const base::Value& object, Format format, std::string_view key = "id");

/// A list from the API. The first title, ID or NAME, says what --quiet prints. The table
/// may end with a column for the tenant.
void print_list(const base::Value& list, Format format, const Row& titles,
                Row (*row_of)(const base::Value&), bool with_tenant = false);

/// A member that is a string, or empty if it is missing.
std::string text_in(const base::Value& object, std::string_view key);

/// "5 minutes ago", for a time as the API writes it.
std::string age_text(const std::string& time, base::WallTime now = base::wall_time());

/// "1.5 MiB"
std::string size_text(std::uint64_t bytes);

}  // namespace mayfly::api::cli
