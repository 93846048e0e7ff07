// IP addresses, and what kind of place each one is.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mayfly::agent {

struct Address {
  /// An IPv4 address is held in its mapped form, ::ffff:a.b.c.d.
  std::array<std::uint8_t, 16> bytes{};

  static Address from_v4(std::uint32_t host_order);

  /// Takes every spelling that a resolver would: 0x7f.1 is 127.0.0.1.
  static std::optional<Address> parse(std::string_view text);

  /// In host order.
  std::optional<std::uint32_t> v4() const;
  std::string text() const;

  auto operator<=>(const Address&) const = default;
};

/// Where a connection is meant to go.
struct Destination {
  /// A name in lower case with no trailing dot, or the text() of an address.
  std::string host;
  /// Zero for a name that was only looked up.
  std::uint16_t port = 0;

  /// As a rule that would allow it: "example.com:22", or "example.com" with no port.
  std::string text() const;

  bool operator==(const Destination&) const = default;
};

/// An address that a destination turned out to have.
struct ResolvedAddress {
  enum class Owner : std::uint8_t {
    kOther,
    kHost,   ///< One of the real machine's own addresses.
    kAgent,  ///< The same, and the agent itself listens at that port.
  };

  Address address;
  Owner owner = Owner::kOther;
};

/// A host as people and programs spell it, in the form of Destination::host. Nothing if it is
/// neither a name nor an address.
std::optional<std::string> canonical_host(std::string_view text);

}  // namespace mayfly::agent
