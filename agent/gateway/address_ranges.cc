#include "agent/gateway/address_ranges.h"

#include <algorithm>
#include <charconv>
#include <vector>

namespace mayfly::agent::gateway {
namespace {

struct SpecialRange {
  SpecialRange(std::string_view text, AddressClass::Kind kind, std::string_view what)
      : range(AddressRange::parse(text).value()), address_class{kind, what, range.prefix_bits} {}

  AddressRange range;
  AddressClass address_class;
};

/// The first that holds an address counts.
const std::vector<SpecialRange>& special_ranges() {
  using enum AddressClass::Kind;
  constexpr std::string_view kMetadata = "a cloud metadata address";
  constexpr std::string_view kReserved = "a reserved address";
  static const std::vector<SpecialRange> kRanges = {
      {"169.254.0.0/16", kForbidden, "a link-local or cloud metadata address"},
      {"fe80::/10", kForbidden, "a link-local address"},
      {"100.100.100.200", kForbidden, kMetadata},     // Alibaba
      {"168.63.129.16", kForbidden, kMetadata},       // Azure
      {"192.0.0.192", kForbidden, kMetadata},         // Oracle
      {"fd00:c1::a9fe:a9fe", kForbidden, kMetadata},  // Oracle
      {"fd00:ec2::/64", kForbidden, kMetadata},       // AWS
      {"fd20:ce::254", kForbidden, kMetadata},        // Google
      {"fd00:42::42", kForbidden, kMetadata},         // Scaleway
      {"fd00:a9fe:a9fe::1", kForbidden, kMetadata},   // Akamai
      // Linux takes these two for its own loopback.
      {"0.0.0.0/8", kForbidden, "an unspecified address"},
      {"::", kForbidden, "an unspecified address"},
      {"224.0.0.0/4", kForbidden, "a multicast address"},
      {"ff00::/8", kForbidden, "a multicast address"},
      {"255.255.255.255", kForbidden, "a broadcast address"},

      {"127.0.0.0/8", kPrivate, "a loopback address"},
      {"::1", kPrivate, "a loopback address"},
      {"10.0.0.0/8", kPrivate, "a private address"},
      {"172.16.0.0/12", kPrivate, "a private address"},
      {"192.168.0.0/16", kPrivate, "a private address"},
      {"100.64.0.0/10", kPrivate, "a private address"},
      {"fc00::/7", kPrivate, "a private address"},
      {"fec0::/10", kPrivate, "a private address"},
      // The internet does not route these, so whatever answers at one is nearby.
      {"192.0.0.0/24", kPrivate, kReserved},
      {"192.0.2.0/24", kPrivate, kReserved},
      {"192.88.99.0/24", kPrivate, kReserved},
      {"198.18.0.0/15", kPrivate, kReserved},
      {"198.51.100.0/24", kPrivate, kReserved},
      {"203.0.113.0/24", kPrivate, kReserved},
      {"240.0.0.0/4", kPrivate, kReserved},
      {"64:ff9b:1::/48", kPrivate, kReserved},
      {"2001::/23", kPrivate, kReserved},
      {"2001:db8::/32", kPrivate, kReserved},
      {"3fff::/20", kPrivate, kReserved},

      {"0.0.0.0/0", kPublic, ""},
      {"2000::/3", kPublic, ""},
      {"64:ff9b::/96", kPublic, ""},
  };
  return kRanges;
}

AddressClass listed_class(const Address& address) {
  for (const auto& [range, address_class] : special_ranges()) {
    if (range.contains(address)) {
      return address_class.kind == AddressClass::Kind::kPublic ? AddressClass() : address_class;
    }
  }
  return {AddressClass::Kind::kPrivate, "a reserved address", 16};
}

}  // namespace

std::optional<AddressRange> AddressRange::parse(std::string_view text) {
  const std::string_view spelled = text.substr(0, text.find('/'));
  const auto address = Address::parse(spelled);
  if (!address) {
    return std::nullopt;
  }
  const unsigned width = spelled.contains(':') ? 128 : 32;
  unsigned bits = width;
  if (spelled.size() < text.size()) {
    const auto [end, error] = std::from_chars(text.begin() + spelled.size() + 1, text.end(), bits);
    if (error != std::errc() || end != text.end() || bits > width) {
      return std::nullopt;
    }
  }
  return AddressRange{*address, static_cast<std::uint8_t>(128 - width + bits)};
}

Address AddressRange::first() const {
  Address lowest;
  const std::size_t whole = prefix_bits / 8;
  std::copy_n(address.bytes.begin(), whole, lowest.bytes.begin());
  if (whole < lowest.bytes.size()) {
    lowest.bytes[whole] = address.bytes[whole] & (0xff00 >> prefix_bits % 8);
  }
  return lowest;
}

bool AddressRange::contains(const Address& other) const {
  return first() == AddressRange{other, prefix_bits}.first() && (prefix_bits >= 96 || !other.v4());
}

std::optional<Address> embedded_v4(const Address& address) {
  struct Embedding {
    AddressRange range;
    std::size_t offset = 12;
    std::uint32_t flipped = 0;
  };
  const auto range = [](std::string_view text) { return AddressRange::parse(text).value(); };
  static const std::array<Embedding, 6> kEmbeddings = {{
      {range("64:ff9b::/96")},              // NAT64
      {range("64:ff9b:1::/48")},            // NAT64 for local use
      {range("::ffff:0:0:0/96")},           // SIIT
      {range("::/96")},                     // IPv4-compatible
      {range("2002::/16"), 2},              // 6to4
      {range("2001::/32"), 12, UINT32_MAX}  // Teredo
  }};
  if (is_loopback(address)) {
    return std::nullopt;
  }
  for (const Embedding& each : kEmbeddings) {
    if (each.range.contains(address)) {
      std::uint32_t value = 0;
      for (std::size_t i = 0; i < 4; ++i) {
        value = value << 8 | address.bytes[each.offset + i];
      }
      return Address::from_v4(value ^ each.flipped);
    }
  }
  return std::nullopt;
}

AddressClass classify(const Address& address) {
  const AddressClass outer = listed_class(address);
  if (const auto embedded = embedded_v4(address)) {
    if (const AddressClass inner = listed_class(*embedded); inner.kind > outer.kind) {
      return {inner.kind, inner.what};
    }
  }
  return outer;
}

bool is_loopback(const Address& address) {
  constexpr Address kLoopback6{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
  return address.v4().value_or(0) >> 24 == 127 || address == kLoopback6;
}

bool is_loopback_name(std::string_view name) {
  return name == "localhost" || name.ends_with(".localhost");
}

bool is_metadata_name(std::string_view name) {
  constexpr std::array<std::string_view, 7> kNames = {
      "instance-data",          "metadata",
      "metadata.goog",          "metadata.google.internal",
      "metadata.packet.net",    "metadata.platformequinix.com",
      "metadata.tencentyun.com"};
  return std::ranges::find(kNames, name) != kNames.end() ||
         (name.starts_with("instance-data.") && name.ends_with(".internal"));
}

}  // namespace mayfly::agent::gateway
