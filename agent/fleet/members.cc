#include "agent/fleet/members.h"

#include <unistd.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include <nlohmann/json.hpp>

#include "agent/config/host.h"
#include "agent/net/digest.h"
#include "base/error.h"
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

std::optional<Member> best_of(std::vector<Member> members, const auto& merit) {
  std::erase_if(members, [](const Member& member) { return member.is_draining; });
  return members.empty() ? std::nullopt : std::optional(std::ranges::max(members, {}, merit));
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

base::Json to_json(const Member& member) {
  return {{"name", member.name},
          {"url", member.url.text()},
          {"cpu", member.cpu},
          {"cpu_features", member.cpu_features},
          {"memory_bytes", member.memory_bytes},
          {"used_bytes", member.used_bytes},
          {"draining", member.is_draining},
          {"holds", member.holds}};
}

Member read_member(const std::string& id, const base::Value& json) {
  const auto listed = json.find("cpu_features");
  const std::vector<std::string> features = listed ? listed->strings() : std::vector<std::string>();
  return {.id = id,
          .name = json["name"].string(),
          .url = ServerUrl::parse(json["url"].string(), "a host's URL"),
          .cpu = json["cpu"].string(),
          .cpu_features = CpuFeatures(features.begin(), features.end()),
          .memory_bytes = json["memory_bytes"].integer<std::uint64_t>(),
          .used_bytes = json["used_bytes"].integer<std::uint64_t>(),
          .is_draining = json["draining"].boolean(),
          .holds = json["holds"].strings()};
}

std::optional<Member> choose(const std::vector<Member>& members, const Needs& needs,
                             const std::string& self) {
  return best_of(members, [&](const Member& member) {
    const std::uint64_t free =
        member.memory_bytes - std::min(member.used_bytes, member.memory_bytes);
    const auto held = std::ranges::count_if(needs.files, [&](const std::string& file) {
      return std::ranges::count(member.holds, file) > 0;
    });
    return std::tuple(needs.fits_cpu_of(member), free >= needs.memory_bytes, held,
                      member.id == self, free);
  });
}

std::optional<Member> home_of(const std::vector<Member>& members, const std::string& name) {
  return best_of(members, [&](const Member& member) { return sha256(member.id + name); });
}

}  // namespace mayfly::agent::fleet
