#include "agent/sandbox/preview_names.h"

#include <arpa/inet.h>

#include <charconv>

#include <fmt/core.h>

#include "agent/net/digest.h"
#include "base/text.h"

namespace mayfly::agent {

std::string PreviewName::label() const { return fmt::format("{}-{}", port, sandbox_id); }

std::string PreviewName::loopback_name() const {
  return fmt::format("preview-{}.localhost", sha256(label()).substr(0, 16));
}

std::optional<PreviewName> preview_named(std::string_view host) {
  const std::string label = base::fold(host.substr(0, host.find_first_of(".:")));
  const std::size_t digits = label.find_first_not_of("0123456789");
  if (digits == 0 || digits == label.npos || !label.substr(digits).starts_with("-sb-")) {
    return std::nullopt;
  }
  return PreviewName{label.substr(digits + 1), port_numbered(label.substr(0, digits)).value_or(0)};
}

bool is_loopback_host(std::string_view host) {
  // The port may be any, since a tunnel may lead here.
  if (const std::size_t colon = host.rfind(':');
      colon != host.npos && port_numbered(host.substr(colon + 1))) {
    host = host.substr(0, colon);
  }
  std::string name = base::fold(host);
  if (name.ends_with('.')) {
    name.pop_back();
  }
  in_addr address{};
  return name == "localhost" || name == "[::1]" ||
         (::inet_pton(AF_INET, name.c_str(), &address) == 1 &&
          ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

std::optional<std::uint16_t> port_numbered(std::string_view text) {
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
  if (error != std::errc() || end != text.end() || port == 0) {
    return std::nullopt;
  }
  return port;
}

}  // namespace mayfly::agent
