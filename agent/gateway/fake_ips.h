// The addresses that a sandbox is given for names. Each ties a connection to the name it is for.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "agent/net/address.h"
#include "base/json.h"

namespace mayfly::agent::gateway {

/// In 28.154.0.0/15, at a hash of the name, so that a name that has been forgotten is unlikely to
/// find its address given to another.
class FakeIps {
 public:
  /// Beyond this many names, the least recently used is forgotten.
  static constexpr std::size_t kMaxNames = 1024;

  static bool is_in_range(const Address& address);

  bool knows(const std::string& name) const { return by_name_.contains(name); }
  Address address_for(const std::string& name);
  std::optional<std::string> name_at(const Address& address) const;

  /// Roughly what it takes in memory.
  std::uint64_t weight() const;

  static FakeIps read(const base::Value& json);
  base::Json to_json() const;

 private:
  void remember(const std::string& name, std::uint32_t offset);

  /// Each number is an offset into the range.
  std::map<std::string, std::uint32_t> by_name_;
  std::map<std::uint32_t, std::string> by_offset_;
  std::deque<std::uint32_t> oldest_first_;
};

}  // namespace mayfly::agent::gateway
