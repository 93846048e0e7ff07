// Ranges of addresses, and the addresses and names that are not part of the public internet.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "agent/net/address.h"

namespace mayfly::agent::gateway {

struct AddressRange {
  Address address;
  /// Of the address's 128 bits.
  std::uint8_t prefix_bits = 128;

  /// ADDRESS or ADDRESS/BITS. Bits beyond the prefix are kept as they are.
  static std::optional<AddressRange> parse(std::string_view text);

  /// The lowest address in it.
  Address first() const;

  /// An IPv6 range holds no IPv4 address, however wide it is.
  bool contains(const Address& other) const;
};

struct AddressClass {
  enum class Kind : std::uint8_t {
    kPublic,
    kPrivate,    ///< Only for a rule that names it.
    kForbidden,  ///< Under every policy.
  };

  Kind kind = Kind::kPublic;
  /// Such as "a loopback address".
  std::string_view what;
  /// A range with a shorter prefix than this covers the address without naming it.
  std::uint8_t naming_bits = 128;
};

AddressClass classify(const Address& address);

/// The IPv4 address that a translator or tunnel, such as NAT64 or 6to4, would deliver to.
std::optional<Address> embedded_v4(const Address& address);

bool is_loopback(const Address& address);

/// These take a name in the form of Destination::host.
bool is_loopback_name(std::string_view name);
bool is_metadata_name(std::string_view name);

}  // namespace mayfly::agent::gateway
