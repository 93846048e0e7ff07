// The arithmetic of mayfly bench. No list of samples may be empty.
#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>
#include <vector>

namespace mayfly::api::cli {

/// By nearest rank, so p99 of fewer than 100 samples is the largest.
inline double percentile(std::vector<double> samples, double fraction) {
  const auto rank = static_cast<std::size_t>(std::ceil(fraction * samples.size()));
  const std::size_t index = std::max<std::size_t>(rank, 1) - 1;
  std::ranges::nth_element(samples, samples.begin() + static_cast<std::ptrdiff_t>(index));
  return samples.at(index);
}

/// The range that the middle half of the samples lie in, as a fraction of p50.
inline double spread(const std::vector<double>& samples) {
  const double range = percentile(samples, 0.75) - percentile(samples, 0.25);
  return range == 0 ? 0 : range / std::abs(percentile(samples, 0.5));
}

/// The 95% bootstrap interval of a ratio of two percentiles. The same samples give the same one.
inline std::pair<double, double> ratio_interval(const std::vector<double>& above,
                                                double above_fraction,
                                                const std::vector<double>& below,
                                                double below_fraction) {
  constexpr std::size_t kResamples = 1000;
  std::minstd_rand random;
  const auto resample = [&](const std::vector<double>& samples, double fraction) {
    std::vector<double> drawn(samples.size());
    std::ranges::generate(drawn, [&] { return samples[random() % samples.size()]; });
    return percentile(std::move(drawn), fraction);
  };
  std::vector<double> ratios(kResamples);
  for (double& ratio : ratios) {
    ratio = resample(above, above_fraction);
    ratio /= resample(below, below_fraction);
  }
  return {percentile(ratios, 0.025), percentile(ratios, 0.975)};
}

}  // namespace mayfly::api::cli
