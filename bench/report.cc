#include "bench/report.h"

#include <algorithm>
#include <array>
#include <numeric>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "api/cli/bench/statistics.h"

namespace mayfly::bench {
namespace {

using api::cli::percentile;

constexpr std::array kRelationNames = {"at most", "under", "at least"};

/// With fewer samples, an interval would promise more than is known.
constexpr std::size_t kSamplesForInterval = 5;

bool meets(double value, const Target& target) {
  if (target.relation == Relation::kAtLeast) {
    return value >= target.limit;
  }
  return target.relation == Relation::kUnder ? value < target.limit : value <= target.limit;
}

double sum(const std::vector<double>& values) { return std::reduce(values.begin(), values.end()); }

/// Each name's values from the samples that have it, in the order in which names first appear.
auto gather(const Series& series, NamedValues Sample::* member) {
  using Column = std::pair<std::string, std::vector<double>>;
  std::vector<Column> columns;
  for (const Sample& sample : series.samples) {
    for (const auto& [name, value] : sample.*member) {
      const auto found = std::ranges::find(columns, name, &Column::first);
      (found == columns.end() ? columns.emplace_back(name, 0) : *found).second.push_back(value);
    }
  }
  return columns;
}

base::Json summary_of(const Series& series) {
  const std::vector<double> values = series.values();
  base::Json json = {{"name", series.name},
                     {"unit", series.unit},
                     {"samples", values},
                     {"p50", series.p50()},
                     {"p99", percentile(values, 0.99)},
                     {"spread", api::cli::spread(values)},
                     {"phases", base::Json::array()},
                     {"counts", base::Json::object()}};
  for (const auto& [name, times] : gather(series, &Sample::phases)) {
    // Sums add up to the whole, which medians do not.
    json["phases"].push_back(
        {{"name", name}, {"p50", percentile(times, 0.5)}, {"share", sum(times) / sum(values)}});
  }
  for (const auto& [name, counts] : gather(series, &Sample::counts)) {
    json["counts"][name] = percentile(counts, 0.5);
  }
  return json;
}

/// A quotient with zero below it has become null.
double number_in(const base::Json& json) { return json.is_number() ? json.get<double>() : NAN; }

std::string series_text(const base::Json& series) {
  const auto count = [&](const char* name) {
    const base::Json& counts = series["counts"];
    return counts.contains(name) ? fmt::format("{:.0f}", number_in(counts[name])) : "";
  };
  std::string text =
      fmt::format("  {:<46}{:>8}{:>10.2f}{:>10.2f}{:>7.0f}%{:>6}{:>8}{:>8}",
                  series.value("name", ""), series.value("unit", ""), number_in(series["p50"]),
                  number_in(series["p99"]), 100 * number_in(series["spread"]),
                  series["samples"].size(), count("page_faults"), count("vm_exits"));
  text.erase(text.find_last_not_of(' ') + 1);
  for (const base::Json& phase : series["phases"]) {
    text += fmt::format("\n      {:<50}{:>10.2f}  {:>3.0f}% of the time", phase.value("name", ""),
                        number_in(phase["p50"]), 100 * number_in(phase["share"]));
  }
  return text + "\n";
}

std::string ratio_text(const base::Json& ratio) {
  std::string text =
      fmt::format("  {}: {:.2f}", ratio.value("name", ""), number_in(ratio["value"]));
  if (ratio.contains("interval")) {
    text += fmt::format(" ({:.2f} to {:.2f})", number_in(ratio["interval"][0]),
                        number_in(ratio["interval"][1]));
  }
  if (ratio.contains("target")) {
    const base::Json& target = ratio["target"];
    text += fmt::format("; {} {:.4g}: {}", target.value("relation", ""), number_in(target["limit"]),
                        target["met"] == true ? "met" : "MISSED");
  }
  return text + "\n";
}

}  // namespace

std::vector<double> Series::values() const {
  std::vector<double> values(samples.size());
  std::ranges::transform(samples, values.begin(), &Sample::value);
  return values;
}

double Series::p50() const { return percentile(values(), 0.5); }

void Results::add(const std::string& series, Sample sample, const char* unit) {
  const auto found = std::ranges::find(series_, series, &Series::name);
  (found == series_.end() ? series_.emplace_back(Series{series, unit}) : *found)
      .samples.push_back(std::move(sample));
}

const Series* Results::find(const std::string& series) const {
  const auto found = std::ranges::find(series_, series, &Series::name);
  return found == series_.end() ? nullptr : &*found;
}

void Results::add_ratio(std::string name, const Series& of, double fraction, const Series& to,
                        std::optional<Target> target) {
  Ratio ratio{std::move(name), percentile(of.values(), fraction) / to.p50(), {}, target};
  if (std::min(of.samples.size(), to.samples.size()) >= kSamplesForInterval) {
    ratio.interval = api::cli::ratio_interval(of.values(), fraction, to.values(), 0.5);
  }
  ratios_.push_back(std::move(ratio));
}

void Results::compare(const std::string& of, const std::string& to, std::optional<Target> target) {
  if (find(of) != nullptr && find(to) != nullptr) {
    add_ratio(of + " / " + to, *find(of), 0.5, *find(to), target);
  }
}

void Results::judge_tail(const std::string& series, std::optional<Target> target) {
  if (const Series* found = find(series)) {
    add_ratio(series + ", p99 / p50", *found, 0.99, *found, target);
  }
}

void Results::judge(const std::string& series, Target target) {
  if (const Series* found = find(series)) {
    ratios_.push_back({series + ", in " + found->unit, found->p50(), {}, target});
  }
}

base::Json Results::json() const {
  base::Json json = {{"series", base::Json::array()}, {"ratios", base::Json::array()}};
  for (const Series& series : series_) {
    json["series"].push_back(summary_of(series));
  }
  for (const auto& [name, value, interval, target] : ratios_) {
    base::Json ratio = {{"name", name}, {"value", value}};
    if (interval) {
      ratio["interval"] = *interval;
    }
    if (target) {
      ratio["target"] = {{"relation", kRelationNames.at(std::to_underlying(target->relation))},
                         {"limit", target->limit},
                         {"met", meets(value, *target)}};
    }
    json["ratios"].push_back(std::move(ratio));
  }
  return json;
}

std::string report_text(const base::Json& report) {
  const base::Json& machine = report["machine"];
  const std::string peer = report.value("peer", "");
  std::string text = fmt::format("mayfly {}{}, on {} CPUs: {}\n", report.value("version", ""),
                                 peer.empty() ? "" : " beside " + peer, machine.value("cpus", 0),
                                 machine.value("cpu", ""));
  for (const base::Json& part : report["parts"]) {
    text += fmt::format("\n{}: {}\nHost: {}, Linux {}. It took {:.0f} s.\n", part.value("name", ""),
                        part.value("title", ""), part.value("host", ""), part.value("kernel", ""),
                        number_in(part["seconds"]));
    text += fmt::format("{:>66}{:>10}{:>8}{:>6}{:>8}{:>8}\n", "p50", "p99", "spread", "runs",
                        "faults", "exits");
    for (const base::Json& series : part["series"]) {
      text += series_text(series);
    }
    text += "\n";
    for (const base::Json& ratio : part["ratios"]) {
      text += ratio_text(ratio);
    }
    if (part.contains("error")) {
      text += fmt::format("  It failed: {}\n", part.value("error", ""));
    }
  }
  return text;
}

}  // namespace mayfly::bench
