#include "agent/gateway/fake_ips.h"

#include <xxhash.h>

#include <nlohmann/json.hpp>

namespace mayfly::agent::gateway {
namespace {

/// Programs that guard against request forgery refuse every range that IANA has set aside, so this
/// one is ordinary. It lies in a block of the US Department of Defense that has no public servers.
constexpr std::uint32_t kFirstFakeIp = 28U << 24 | 154U << 16;
/// Records have a fake IP at the same offset in this range, and so may the guest in a snapshot.
constexpr std::uint32_t kFirstStored = 198U << 24 | 18U << 16;
constexpr std::uint32_t kFakeIpCount = 1U << 17;

std::optional<std::uint32_t> offset_of(const Address& address) {
  for (const std::uint32_t first : {kFirstFakeIp, kFirstStored}) {
    if (const std::uint32_t offset = address.v4().value_or(0) - first; offset < kFakeIpCount) {
      return offset;
    }
  }
  return std::nullopt;
}

}  // namespace

bool FakeIps::is_in_range(const Address& address) { return offset_of(address).has_value(); }

Address FakeIps::address_for(const std::string& name) {
  if (const auto known = by_name_.find(name); known != by_name_.end()) {
    // The guest is about to use it, so it must not be the next to go.
    std::erase(oldest_first_, known->second);
    oldest_first_.push_back(known->second);
    return Address::from_v4(kFirstFakeIp + known->second);
  }
  std::uint32_t offset = ::XXH3_64bits(name.data(), name.size()) % kFakeIpCount;
  while (by_offset_.contains(offset)) {
    offset = (offset + 1) % kFakeIpCount;
  }
  remember(name, offset);
  if (oldest_first_.size() > kMaxNames) {
    by_name_.erase(by_offset_.extract(oldest_first_.front()).mapped());
    oldest_first_.pop_front();
  }
  return Address::from_v4(kFirstFakeIp + offset);
}

std::optional<std::string> FakeIps::name_at(const Address& address) const {
  const auto found = by_offset_.find(offset_of(address).value_or(kFakeIpCount));
  return found == by_offset_.end() ? std::nullopt : std::optional(found->second);
}

std::uint64_t FakeIps::weight() const {
  constexpr std::uint64_t kNodeBytes = 80;
  std::uint64_t bytes = 0;
  for (const auto& [name, address] : by_name_) {
    bytes += 2 * (kNodeBytes + name.size());
  }
  return bytes;
}

FakeIps FakeIps::read(const base::Value& json) {
  FakeIps names;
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
    names.remember(name, *offset_of(*address));
  }
  return names;
}

base::Json FakeIps::to_json() const {
  base::Json list = base::Json::array();
  for (const std::uint32_t offset : oldest_first_) {
    list.push_back({{"name", by_offset_.at(offset)},
                    {"address", Address::from_v4(kFirstStored + offset).text()}});
  }
  return list;
}

void FakeIps::remember(const std::string& name, std::uint32_t offset) {
  by_name_.emplace(name, offset);
  by_offset_.emplace(offset, name);
  oldest_first_.push_back(offset);
}

}  // namespace mayfly::agent::gateway
