// The arithmetic of mayfly bench. No list of samples may be empty.
#pragma once

#include <utility>
#include <vector>

namespace mayfly::api::cli {

/// By nearest rank, so p99 of fewer than 100 samples is the largest.
double percentile(std::vector<double> samples, double fraction);

/// The range that the middle half of the samples lie in, as a fraction of p50.
double spread(const std::vector<double>& samples);

/// The 95% bootstrap interval of a ratio of two percentiles. The same samples give the same one.
std::pair<double, double> ratio_interval(const std::vector<double>& above, double above_fraction,
                                         const std::vector<double>& below, double below_fraction);

}  // namespace mayfly::api::cli
