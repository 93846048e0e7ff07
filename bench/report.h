// What a part of the comparison has measured, and the ratios that it is judged by.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/json.h"

namespace mayfly::bench {

using NamedValues = std::vector<std::pair<std::string, double>>;

struct Sample {
  double value = 0;
  /// In order. They add up to the value.
  NamedValues phases;
  NamedValues counts;
};

struct Series {
  std::string name;
  std::string unit;
  std::vector<Sample> samples;

  std::vector<double> values() const;
  double p50() const;
};

enum class Relation : std::uint8_t { kAtMost, kUnder, kAtLeast };

struct Target {
  Relation relation = Relation::kAtMost;
  double limit = 0;
};

inline Target at_most(double limit) { return {Relation::kAtMost, limit}; }
inline Target under(double limit) { return {Relation::kUnder, limit}; }
inline Target at_least(double limit) { return {Relation::kAtLeast, limit}; }

class Results {
 public:
  void add(const std::string& series, Sample sample, const char* unit = "ms");

  /// Null if it has no sample.
  const Series* find(const std::string& series) const;

  // Each adds a ratio, unless a series is missing, as the jailer's may be.

  /// Of the two p50s.
  void compare(const std::string& of, const std::string& to, std::optional<Target> target = {});
  /// Of p99 to p50.
  void judge_tail(const std::string& series, std::optional<Target> target = {});
  /// Not a ratio, but p50 itself.
  void judge(const std::string& series, Target target);

  /// {"series": [...], "ratios": [...]}, as docs/bench.md describes them.
  base::Json json() const;

 private:
  struct Ratio {
    std::string name;
    double value = 0;
    std::optional<std::pair<double, double>> interval;
    std::optional<Target> target;
  };

  void add_ratio(std::string name, const Series& of, double fraction, const Series& to,
                 std::optional<Target> target);

  std::deque<Series> series_;
  std::vector<Ratio> ratios_;
};

/// The tables of a whole report.
std::string report_text(const base::Json& report);

}  // namespace mayfly::bench
