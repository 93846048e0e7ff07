#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include <fmt/core.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

bool status_is_showing = false;

constexpr std::size_t kMaxCellBytes = 300;
constexpr std::size_t kGap = 3;

std::string one_line(std::string_view text) {
  std::string line = base::printable(text, kMaxCellBytes);
  std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\t'; }, ' ');
  return line;
}

std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

void show_status(std::string_view text) {
  winsize terminal{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &terminal) < 0 || terminal.ws_col == 0) {
    show_message(base::printable(text));
    return;
  }
  // A line that wraps could not be erased.
  const std::string line = "mayfly: " + base::printable(text);
  std::fputs((kEraseLine + line.substr(0, terminal.ws_col - 1)).c_str(), stderr);
  status_is_showing = true;
}

void clear_status() {
  if (std::exchange(status_is_showing, false)) {
    std::fputs(kEraseLine, stderr);
  }
}

void show_message(std::string_view text) {
  clear_status();
  std::fputs(fmt::format("mayfly: {}\n", text).c_str(), stderr);
}

bool try_or_show_error(const std::function<void()>& step) try {
  step();
  return true;
} catch (const base::Error& error) {
  show_message(error.what());
  return false;
}

void print(std::string_view bytes) { base::write_all(STDOUT_FILENO, bytes, "stdout"); }

void print_line(std::string_view text) { print(one_line(text) + "\n"); }

void Table::add(const Row& cells) {
  Row& row = rows_.emplace_back();
  widths_.resize(std::max(widths_.size(), cells.size()));
  for (std::size_t column = 0; column < cells.size(); ++column) {
    row.push_back(one_line(cells[column]));
    widths_[column] = std::max(widths_[column], width_of(row.back()));
  }
}

std::string Table::take_text() {
  std::string text;
  for (const Row& row : std::exchange(rows_, {})) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      line += row[column] + std::string(widths_[column] - width_of(row[column]) + kGap, ' ');
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

void print_object(const base::Value& object, Format format, std::string_view key) {
  format.json ? print_json(object.json()) : print_line(object[key].string());
}

void print_list(const base::Value& list, Format format, const Row& titles,
                Row (*row_of)(const base::Value&), bool with_tenant) {
  if (format.json) {
    print_json(list.json());
    return;
  }
  const auto widened = [&](Row row, const std::string& tenant) {
    if (with_tenant) {
      row.push_back(tenant);
    }
    return row;
  };
  Table table(widened(titles, "TENANT"));
  for (const base::Value& item : list.items()) {
    format.quiet ? print_line(item[titles.front() == "ID" ? "id" : "name"].string())
                 : table.add(widened(row_of(item), text_in(item, "tenant")));
  }
  if (!format.quiet) {
    print(table.take_text());
  }
}

std::string text_in(const base::Value& object, std::string_view key) {
  const auto member = object.find(key);
  return member ? member->string() : "";
}

std::string age_text(const std::string& time, base::WallTime now) {
  constexpr std::array<std::pair<std::int64_t, const char*>, 4> kUnits = {
      {{86400, "day"}, {3600, "hour"}, {60, "minute"}, {1, "second"}}};
  std::tm parts{};
  if (::strptime(time.c_str(), "%Y-%m-%dT%T", &parts) == nullptr) {
    return time;
  }
  const std::int64_t age = std::chrono::system_clock::to_time_t(now) - ::timegm(&parts);
  for (const auto& [seconds, name] : kUnits) {
    if (const std::int64_t count = age / seconds; count > 0) {
      return fmt::format("{} {}{} ago", count, name, count == 1 ? "" : "s");
    }
  }
  return "just now";
}

std::string size_text(std::uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto size = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) {
    size /= 1024;
  }
  return fmt::format("{:.{}f} {}", size, unit > 0 && size < 100 ? 1 : 0, kUnits[unit]);
}

}  // namespace mayfly::api::cli
