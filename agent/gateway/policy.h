// Rules about where a sandbox may connect, and how they are read and written.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/net/address.h"
#include "base/json.h"

namespace mayfly::agent::gateway {

struct Rule {
  enum class Kind : std::uint8_t { kName, kNamesBelow, kAnyName, kRange };

  Kind kind = Kind::kName;
  /// "example.org" for "*.example.org" too.
  std::string name;
  Address address;
  /// Of the address's 128 bits.
  std::uint8_t prefix_bits = 128;

  struct Ports {
    std::uint16_t first = 0;
    std::uint16_t last = 0;
    bool operator==(const Ports&) const = default;
  };
  std::optional<Ports> ports;

  /// Throws kInvalid, quoting the rule.
  static Rule parse(std::string_view text);

  /// Whatever the port. `host` is in the form of Destination::host.
  bool covers(std::string_view host) const;

  /// A rule that names no port covers every port.
  bool covers_port(std::uint16_t port) const {
    return !ports || (ports->first <= port && port <= ports->last);
  }

  std::string text() const;
  bool operator==(const Rule&) const = default;
};

struct Policy {
  static constexpr std::size_t kMaxRules = 1024;

  bool allow_by_default = false;
  std::vector<Rule> allow;
  std::vector<Rule> block;

  bool allows_anything() const { return allow_by_default || !allow.empty(); }
  bool operator==(const Policy&) const = default;
};

/// {"default", "allow", "block"}, each optional. Throws kInvalid, naming the field.
Policy read_policy(const base::Value& json);
base::Json to_json(const Policy& policy);
base::Json to_json(const std::vector<Rule>& rules);

}  // namespace mayfly::agent::gateway
