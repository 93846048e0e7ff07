#include "agent/network/outside.h"

#include <ifaddrs.h>

#include <algorithm>
#include <memory>

#include "agent/async/listener.h"
#include "agent/egress/places.h"
#include "agent/network/dial.h"
#include "agent/network/proxy.h"
#include "agent/network/resolver.h"
#include "base/error.h"

namespace mayfly::agent {
namespace {

constexpr std::chrono::seconds kLookupLimit{10};

/// Behind a proxy, DNS often answers nothing at all, and every connection waits this long for it.
constexpr std::chrono::seconds kLookupLimitBehindProxy{2};

struct WayOut {
  egress::HostRules rules;
  std::string dns;
  HostProxy proxy;
};

/// Asked anew each time, because a machine's addresses change.
std::vector<egress::Address> interface_addresses() {
  ifaddrs* first = nullptr;
  base::check(::getifaddrs(&first), "cannot list the host's own addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  std::vector<egress::Address> addresses;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (const auto address = address_in(each->ifa_addr)) {
      addresses.push_back(*address);
    }
  }
  return addresses;
}

std::vector<egress::Found> with_owners(const std::vector<egress::Address>& addresses,
                                       std::uint16_t port) {
  using enum egress::Found::Owner;
  const auto own = std::ranges::all_of(addresses, egress::is_loopback)
                       ? std::vector<egress::Address>()
                       : interface_addresses();
  std::vector<egress::Found> found;
  for (const egress::Address& address : addresses) {
    const egress::Address reached = egress::embedded_v4(address).value_or(address);
    const bool is_own = egress::is_loopback(address) || std::ranges::count(own, address) > 0 ||
                        std::ranges::count(own, reached) > 0;
    found.push_back({address, !is_own ? kOther : Listener::is_any_at(port) ? kAgent : kHost});
  }
  return found;
}

Task<std::vector<egress::Address>> addresses_of(const WayOut& way, std::string host,
                                                Clock::duration limit) {
  if (const auto added = egress::added_address(way.rules, host)) {
    co_return std::vector<egress::Address>(1, *added);
  }
  co_return co_await resolve_host(std::move(host), way.dns, limit);
}

Task<Lookup> look_up_here(std::shared_ptr<const WayOut> way, egress::Destination destination) {
  const bool is_for_proxy = way->proxy.takes(destination) &&
                            !egress::added_address(way->rules, destination.host) &&
                            !egress::is_loopback_name(destination.host);
  const Clock::duration limit = is_for_proxy ? kLookupLimitBehindProxy : kLookupLimit;
  std::vector<egress::Address> addresses;
  try {
    addresses = co_await addresses_of(*way, destination.host, limit);
  } catch (const base::Error&) {
    if (!is_for_proxy) {
      throw;
    }
  }
  const bool is_local = !addresses.empty() && std::ranges::all_of(addresses, egress::is_loopback);
  Lookup lookup{with_owners(addresses, destination.port), is_for_proxy && !is_local};
  co_return lookup;
}

Task<base::Fd> dial_proxy(const WayOut& way) {
  const egress::Destination& server = way.proxy.server();
  std::vector<egress::Address> addresses;
  try {
    addresses = co_await addresses_of(way, server.host, kLookupLimit);
  } catch (const base::Error&) {
    base::fail(base::ErrorKind::kSystem, "cannot look up the host's proxy. Check HTTPS_PROXY");
  }
  const std::string whom = "the host's proxy";
  for (std::size_t i = 0;; ++i) {
    try {
      co_return co_await dial_address(addresses[i], server.port, whom);
    } catch (const base::Error&) {
      if (i + 1 == addresses.size()) {
        throw;
      }
    }
  }
}

Task<base::Fd> connect_here(std::shared_ptr<const WayOut> way, egress::Destination destination,
                            std::optional<egress::Address> address) {
  if (address) {
    const std::string whom = destination.text();
    co_return co_await dial_address(*address, destination.port, whom);
  }
  base::Fd socket = co_await dial_proxy(*way);
  co_await way->proxy.open_tunnel(socket, destination);
  co_return socket;
}

Task<ProxyConnection> connect_to_proxy_here(std::shared_ptr<const WayOut> way) {
  ProxyConnection connection;
  connection.socket = co_await dial_proxy(*way);
  connection.authorization = way->proxy.authorization();
  co_return connection;
}

Task<> listen_here(std::uint16_t port, std::function<void(std::uint16_t)> listening,
                   Service service) {
  std::optional<Listener> listener;
  try {
    listener.emplace(fmt::format("127.0.0.1:{}", port));
  } catch (const base::Error&) {
    listener.emplace("127.0.0.1:0");
  }
  listening(listener->port());
  co_await listener->serve(std::move(service), std::nullopt);
}

}  // namespace

Outside this_machine(const Config& config) {
  const auto way = std::make_shared<const WayOut>(
      WayOut{config.host_rules, config.dns, HostProxy::from_environment()});
  return {.look_up = std::bind_front(look_up_here, way),
          .connect = std::bind_front(connect_here, way),
          .listen = listen_here,
          .connect_to_proxy = std::bind_front(connect_to_proxy_here, way)};
}

}  // namespace mayfly::agent
