// The two ends of a sandbox's network link. Every link is alone in its namespace, so all have the
// same addresses, and a restored guest has nothing to change.
#pragma once

#include <array>
#include <cstdint>

namespace mayfly::protocol {

/// Of both ends. With ARP off, Linux addresses a frame to its own MAC, so neither end ever has a
/// neighbour to find or to confirm.
inline constexpr std::array<std::uint8_t, 6> kLinkMac = {0x02, 'm', 'f', 'l', 'y', 0x00};

/// From 192.0.0.0/29, which RFC 7335 keeps for links like this one, and which no network routes.
inline constexpr const char* kGuestAddress = "192.0.0.2";
inline constexpr const char* kNameServerAddress = "192.0.0.1";

}  // namespace mayfly::protocol
