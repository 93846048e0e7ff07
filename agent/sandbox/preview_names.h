// The host names that lead to a preview.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mayfly::agent {

struct PreviewName {
  std::string sandbox_id;
  std::uint16_t port = 0;

  /// "<port>-<id>", the first label of its host name.
  std::string label() const;

  /// A name below "localhost" that is this preview's alone, and does not tell the sandbox's id.
  std::string loopback_name() const;

  auto operator<=>(const PreviewName&) const = default;
};

/// From a Host header. A name of the right shape always counts, whatever it names, so that it never
/// passes for the API's: a number that is no port becomes zero.
std::optional<PreviewName> preview_named(std::string_view host);

/// Whether a Host header means this machine in a way that no DNS server has a say in.
bool is_loopback_host(std::string_view host);

/// Nothing unless it is a number from 1 to 65535.
std::optional<std::uint16_t> port_numbered(std::string_view text);

}  // namespace mayfly::agent
