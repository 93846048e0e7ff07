#include "agent/fleet/members.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "agent/net/digest.h"

namespace mayfly::agent::fleet {
namespace {

std::optional<Member> best_of(std::vector<Member> members, const auto& merit) {
  std::erase_if(members, [](const Member& member) { return member.is_draining; });
  return members.empty() ? std::nullopt : std::optional(std::ranges::max(members, {}, merit));
}

}  // namespace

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
