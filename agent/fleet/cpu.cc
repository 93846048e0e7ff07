#include "agent/fleet/cpu.h"

#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "agent/config/host.h"
#include "agent/net/digest.h"
#include "base/error.h"
#include "base/json.h"
#include "snapshot/state.h"

namespace mayfly::agent::fleet {
namespace {

/// A guest keeps the rate of its TSC. So a host has to be of the same model, or able to scale.
constexpr std::string_view kCpuModelPrefix = "model:";
constexpr const char* kTscScaling = "tsc_scaling";

CpuFeatures cpu_features_in(const std::string& text) {
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), std::istream_iterator<std::string>()};
}

}  // namespace

CpuFeatures offered_cpu_features(const std::string& listed_by_vmm) {
  CpuFeatures features = cpu_features_in(listed_by_vmm);
  const std::string identity = cpu_identity();
  const std::string spec = identity.substr(0, identity.find("flags"));
  features.insert(std::string(kCpuModelPrefix) + sha256(spec).substr(0, 16));
  return features;
}

CpuFeatures needed_cpu_features(const base::Fd& state, const CpuFeatures& here) {
  const auto saved = base::Value::parse_cbor(snapshot::read_state(state), "a snapshot's state");
  const auto names = saved.find("cpu_features");
  if (!names) {
    return here;
  }
  CpuFeatures needed = cpu_features_in(names->string());
  std::ranges::copy_if(here, std::inserter(needed, needed.end()),
                       [](const std::string& word) { return word.starts_with(kCpuModelPrefix); });
  return needed;
}

bool satisfies(const CpuFeatures& offered, const CpuFeatures& needed) {
  return !needed.empty() && std::ranges::all_of(needed, [&](const std::string& word) {
    return offered.contains(word) || word == kTscScaling ||
           (word.starts_with(kCpuModelPrefix) && offered.contains(kTscScaling));
  });
}

}  // namespace mayfly::agent::fleet
