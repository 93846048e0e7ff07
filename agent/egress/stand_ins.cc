#include "agent/egress/stand_ins.h"

#include <xxhash.h>

#include <nlohmann/json.hpp>

namespace mayfly::agent::egress {
namespace {

constexpr std::uint32_t kFirstStandIn = 198U << 24 | 18U << 16;
constexpr std::uint32_t kStandInCount = 1U << 17;

}  // namespace

bool StandIns::is_in_range(const Address& address) {
  return address.v4().value_or(0) - kFirstStandIn < kStandInCount;
}

Address StandIns::address_for(const std::string& name) {
  if (const auto known = by_name_.find(name); known != by_name_.end()) {
    // The guest is about to use it, so it must not be the next to go.
    std::erase(oldest_first_, known->second);
    oldest_first_.push_back(known->second);
    return Address::from_v4(known->second);
  }
  std::uint64_t slot = ::XXH3_64bits(name.data(), name.size());
  while (by_address_.contains(kFirstStandIn + slot % kStandInCount)) {
    ++slot;
  }
  remember(name, kFirstStandIn + slot % kStandInCount);
  if (oldest_first_.size() > kMaxNames) {
    by_name_.erase(by_address_.extract(oldest_first_.front()).mapped());
    oldest_first_.pop_front();
  }
  return Address::from_v4(oldest_first_.back());
}

std::optional<std::string> StandIns::name_at(const Address& address) const {
  const auto found = by_address_.find(address.v4().value_or(0));
  return found == by_address_.end() ? std::nullopt : std::optional(found->second);
}

std::uint64_t StandIns::weight() const {
  constexpr std::uint64_t kNodeBytes = 80;
  std::uint64_t bytes = 0;
  for (const auto& [name, address] : by_name_) {
    bytes += 2 * (kNodeBytes + name.size());
  }
  return bytes;
}

StandIns StandIns::read(const base::Value& json) {
  StandIns names;
  for (const base::Value& item : json.items()) {
    const std::string name = item["name"].string();
    const auto address = Address::parse(item["address"].string());
    if (canonical_host(name) != name || Address::parse(name) || names.knows(name)) {
      item["name"].reject("must be a host's name that no other item has");
    }
    if (!address || !is_in_range(*address) || names.name_at(*address)) {
      item["address"].reject("must be an address in 198.18.0.0/15 that no other item has");
    }
    if (names.oldest_first_.size() == kMaxNames) {
      json.reject("holds too many names");
    }
    names.remember(name, *address->v4());
  }
  return names;
}

base::Json StandIns::to_json() const {
  base::Json list = base::Json::array();
  for (const std::uint32_t address : oldest_first_) {
    list.push_back(
        {{"name", by_address_.at(address)}, {"address", Address::from_v4(address).text()}});
  }
  return list;
}

void StandIns::remember(const std::string& name, std::uint32_t address) {
  by_name_.emplace(name, address);
  by_address_.emplace(address, name);
  oldest_first_.push_back(address);
}

}  // namespace mayfly::agent::egress
