#include "api/cli/top_screen.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <span>

#include <fmt/format.h>

#include "agent/sandbox/short_ids.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

constexpr std::string_view kCpuSeconds = "cpu_seconds";

std::string percent_text(std::optional<double> percent) {
  return percent ? fmt::format("{:.1f}", *percent) : "-";
}

/// The labels come last, since they have no fixed width.
std::string table_of_rows(std::span<const TopRow> rows, const TopView& view, bool is_live) {
  const auto arranged = [&](Row start, std::string tenant, std::string percent, const Row& figures,
                            std::string labels) {
    if (view.with_tenant) {
      start.insert(start.begin() + 1, std::move(tenant));
    }
    if (is_live) {
      start.push_back(std::move(percent));
    }
    start.insert(start.end(), figures.begin(), figures.end());
    start.push_back(std::move(labels));
    return start;
  };
  Table table(arranged({"ID", "STATUS"}, "TENANT", "CPU%", metrics_titles(), "TEMPLATE, LABELS"));
  for (const auto& [sandbox, percent] : rows) {
    table.add(arranged({agent::short_id(sandbox["id"].string()), sandbox["status"].string()},
                       sandbox["tenant"].string(), percent_text(percent), metrics_cells(sandbox),
                       sandbox["template"].string() + " " + sandbox["labels"].string()));
  }
  return table.take_text();
}

std::string totals_of(std::span<const TopRow> rows) {
  std::size_t running = 0;
  double percent = 0;
  std::uint64_t memory = 0;
  for (const TopRow& row : rows) {
    running += row.sandbox["status"].string() == "running" ? 1 : 0;
    percent += row.cpu_percent.value_or(0);
    memory += row.sandbox["memory_bytes"].integer<std::uint64_t>();
  }
  return fmt::format("Sandboxes: {}, running: {}, CPU: {:.1f}%, memory: {}. Press q to quit.\n",
                     rows.size(), running, percent, size_text(memory));
}

}  // namespace

std::string_view read_top_order(std::string_view column) {
  static const std::map<std::string, std::string_view> kMembers = {{"cpu", kCpuSeconds},
                                                                   {"memory", "memory_bytes"},
                                                                   {"disk", "disk_bytes"},
                                                                   {"sent", "sent_bytes"},
                                                                   {"received", "received_bytes"}};
  const auto found = kMembers.find(base::fold(column));
  if (found == kMembers.end()) {
    base::fail(base::ErrorKind::kInvalid,
               "--sort takes cpu, memory, disk, sent or received, not \"{}\"",
               base::printable(column));
  }
  return found->second;
}

std::vector<TopRow> top_rows(const TopSample& now, const TopSample& before,
                             std::string_view order) {
  std::map<std::string, double> earlier;
  for (const base::Value& sandbox : before.sandboxes) {
    earlier[sandbox["id"].string()] = sandbox[kCpuSeconds].number();
  }
  const double seconds = std::chrono::duration<double>(now.at - before.at).count();
  std::multimap<std::pair<double, double>, TopRow, std::greater<>> sorted;
  for (const base::Value& sandbox : now.sandboxes) {
    TopRow row{sandbox};
    if (const auto last = earlier.find(sandbox["id"].string()); last != earlier.end()) {
      row.cpu_percent = 100 * std::max(sandbox[kCpuSeconds].number() - last->second, 0.0) / seconds;
    }
    const double recent = order == kCpuSeconds ? row.cpu_percent.value_or(0) : 0;
    sorted.emplace(std::pair(recent, sandbox[order].number()), std::move(row));
  }
  const auto rows = std::views::values(sorted);
  return {rows.begin(), rows.end()};
}

Row metrics_titles() { return {"CPU TIME", "MEMORY", "DISK", "SENT", "RECEIVED"}; }

Row metrics_cells(const base::Value& metrics) {
  Row cells = {fmt::format("{:.2f} s", metrics[kCpuSeconds].number())};
  for (const char* key : {"memory_bytes", "disk_bytes", "sent_bytes", "received_bytes"}) {
    cells.push_back(size_text(metrics[key].integer<std::uint64_t>()));
  }
  return cells;
}

std::string top_table(const TopSample& sample, const TopView& view) {
  return table_of_rows(top_rows(sample, {}, view.order), view, false);
}

std::string top_frame(const TopSample& now, const TopSample& before, const TopView& view,
                      std::size_t terminal_rows) {
  const std::vector<TopRow> rows = top_rows(now, before, view.order);
  std::string text = totals_of(rows);
  for (const std::string& failure : now.failures) {
    text += base::printable(failure) + "\n";
  }
  text +=
      "\n" + table_of_rows(std::span(rows).first(std::min(rows.size(), terminal_rows)), view, true);

  // Wrapping is off while it draws, so the terminal cuts long lines, whatever their characters'
  // widths. The last row stays empty, or the screen would scroll.
  std::string frame = "\x1b[?7l\x1b[H";
  std::string_view rest = text;
  for (std::size_t row = 1; row < terminal_rows && !rest.empty(); ++row) {
    const std::string_view line = rest.substr(0, rest.find('\n') + 1);
    frame.append("\x1b[2K").append(line);
    rest.remove_prefix(line.size());
  }
  return frame + "\x1b[J\x1b[?7h";
}

}  // namespace mayfly::api::cli
