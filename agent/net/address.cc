#include "agent/net/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

#include <fmt/core.h>

#include "base/text.h"

namespace mayfly::agent {
namespace {

constexpr std::array<std::uint8_t, 12> kMappedPrefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

bool is_host_name(std::string_view text) {
  if (text.size() > 253) {
    return false;
  }
  std::string_view label;
  for (std::size_t start = 0; start <= text.size(); start += label.size() + 1) {
    label = text.substr(start, text.find('.', start) - start);
    if (label.empty() || label.size() > 63 ||
        label.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != label.npos) {
      return false;
    }
  }
  // What ends in a number is a mistyped address, and some parsers would make an address of it.
  const bool is_hex =
      label.starts_with("0x") && label.find_first_not_of("0123456789abcdef", 2) == label.npos;
  return !is_hex && label.find_first_not_of("0123456789-_") != label.npos;
}

}  // namespace

Address Address::from_v4(std::uint32_t host_order) {
  Address address;
  std::ranges::copy(kMappedPrefix, address.bytes.begin());
  const std::uint32_t wire = htonl(host_order);
  std::memcpy(&address.bytes[kMappedPrefix.size()], &wire, sizeof(wire));
  return address;
}

std::optional<Address> Address::parse(std::string_view text) {
  // inet_aton would ignore all that follows a space or a NUL.
  if (text.find_first_not_of("0123456789abcdefABCDEFxX.:") != text.npos) {
    return std::nullopt;
  }
  const std::string terminated(text);
  if (Address address; ::inet_pton(AF_INET6, terminated.c_str(), address.bytes.data()) == 1) {
    return address;
  }
  if (in_addr wire{}; ::inet_aton(terminated.c_str(), &wire) != 0) {
    return from_v4(ntohl(wire.s_addr));
  }
  return std::nullopt;
}

std::optional<std::uint32_t> Address::v4() const {
  if (!std::equal(kMappedPrefix.begin(), kMappedPrefix.end(), bytes.begin())) {
    return std::nullopt;
  }
  std::uint32_t wire = 0;
  std::memcpy(&wire, &bytes[kMappedPrefix.size()], sizeof(wire));
  return ntohl(wire);
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> room{};
  return v4() ? ::inet_ntop(AF_INET, &bytes[kMappedPrefix.size()], room.data(), room.size())
              : ::inet_ntop(AF_INET6, bytes.data(), room.data(), room.size());
}

std::string Destination::text() const {
  if (port == 0) {
    return host;
  }
  return host.contains(':') ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

std::optional<std::string> canonical_host(std::string_view text) {
  std::string host = base::fold(text);
  if (host.starts_with('[') && host.ends_with(']') && host.contains(':')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.ends_with('.')) {
    host.pop_back();
  }
  if (const auto address = Address::parse(host)) {
    return address->text();
  }
  return is_host_name(host) ? std::optional(std::move(host)) : std::nullopt;
}

}  // namespace mayfly::agent
