// Turns the metrics of many sandboxes into the text of `mayfly top`.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "api/cli/output.h"
#include "base/json.h"

namespace mayfly::api::cli {

struct TopSample {
  std::chrono::steady_clock::time_point at;
  /// As GET /v1/sandbox-metrics lists them.
  std::vector<base::Value> sandboxes;
  /// A line for each host of a fleet that did not answer.
  std::vector<std::string> failures;
};

struct TopView {
  /// The member to sort by, from read_top_order().
  std::string_view order;
  bool with_tenant = false;
};

/// Throws kInvalid unless it names a column.
std::string_view read_top_order(std::string_view column);

struct TopRow {
  base::Value sandbox;
  /// Of one core, since the sample before. Missing for a sandbox that was not in that.
  std::optional<double> cpu_percent;
};

/// The largest first. For the CPU, that is by the recent use and then by the total.
std::vector<TopRow> top_rows(const TopSample& now, const TopSample& before, std::string_view order);

/// The five figures of one sandbox.
Row metrics_titles();
Row metrics_cells(const base::Value& metrics);

/// Every sandbox, as plain text.
std::string top_table(const TopSample& sample, const TopView& view);

/// The totals and as many sandboxes as fit, with the codes that draw them over the last frame.
std::string top_frame(const TopSample& now, const TopSample& before, const TopView& view,
                      std::size_t terminal_rows);

}  // namespace mayfly::api::cli
