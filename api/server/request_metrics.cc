#include "api/server/request_metrics.h"

#include <array>
#include <map>

namespace mayfly::api {
namespace {

constexpr std::array kBucketSeconds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                       0.25,  0.5,    1.0,   2.5,  10.0,  60.0};

struct Tally {
  std::map<int, std::uint64_t> by_status;
  std::array<std::uint64_t, kBucketSeconds.size()> no_longer_than{};
  std::uint64_t count = 0;
  double seconds = 0;
};

/// Labels come from the route table alone, so no client can add a series.
std::map<std::pair<std::string_view, std::string_view>, Tally> tallies;

}  // namespace

void count_request(const Route& route, int status, agent::Clock::duration time) {
  const double seconds = std::chrono::duration<double>(time).count();
  Tally& tally = tallies[{route.method, route.path}];
  ++tally.by_status[status];
  ++tally.count;
  tally.seconds += seconds;
  for (std::size_t i = 0; i < kBucketSeconds.size(); ++i) {
    tally.no_longer_than[i] += seconds <= kBucketSeconds[i] ? 1 : 0;
  }
}

std::string metric_heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {2}\n# TYPE {0} {1}\n", name, type, help);
}

std::string request_metrics() {
  constexpr std::string_view kCounts = "mayfly_http_requests_total";
  constexpr std::string_view kTimes = "mayfly_http_request_duration_seconds";
  std::string counts = metric_heading(kCounts, "counter", "Requests that have ended.");
  std::string times =
      metric_heading(kTimes, "histogram", "From a request's headers to its reply's end.");
  for (const auto& [route, tally] : tallies) {
    const std::string labels = fmt::format(R"(method="{}",route="{}")", route.first, route.second);
    for (const auto& [status, count] : tally.by_status) {
      counts += fmt::format("{}{{{},status=\"{}\"}} {}\n", kCounts, labels, status, count);
    }
    for (std::size_t i = 0; i < kBucketSeconds.size(); ++i) {
      times += fmt::format("{}_bucket{{{},le=\"{}\"}} {}\n", kTimes, labels, kBucketSeconds[i],
                           tally.no_longer_than[i]);
    }
    times +=
        fmt::format("{0}_bucket{{{1},le=\"+Inf\"}} {2}\n{0}_count{{{1}}} {2}\n{0}_sum{{{1}}} {3}\n",
                    kTimes, labels, tally.count, tally.seconds);
  }
  return counts + times;
}

}  // namespace mayfly::api
