#include "agent/gateway/host_dialer.h"

#include <ifaddrs.h>

#include <algorithm>
#include <memory>

#include "agent/gateway/address_ranges.h"
#include "agent/gateway/host_proxy.h"
#include "agent/net/dial.h"
#include "agent/net/listener.h"
#include "base/error.h"

namespace mayfly::agent {
namespace {

constexpr std::chrono::seconds kLookupLimit{10};

/// Behind a proxy, DNS often answers nothing at all, and every connection waits this long for it.
constexpr std::chrono::seconds kLookupLimitBehindProxy{2};

struct DialerSettings {
  gateway::HostRules rules;
  std::string dns;
  HostProxy proxy;
};

/// Asked anew each time, because a machine's addresses change.
std::vector<Address> interface_addresses() {
  ifaddrs* first = nullptr;
  base::check(::getifaddrs(&first), "cannot list the host's own addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  std::vector<Address> addresses;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (const auto address = address_in(each->ifa_addr)) {
      addresses.push_back(*address);
    }
  }
  return addresses;
}

std::vector<ResolvedAddress> with_owners(const std::vector<Address>& addresses,
                                         std::uint16_t port) {
  using enum ResolvedAddress::Owner;
  const auto own = std::ranges::all_of(addresses, gateway::is_loopback) ? std::vector<Address>()
                                                                        : interface_addresses();
  std::vector<ResolvedAddress> found;
  for (const Address& address : addresses) {
    const Address reached = gateway::embedded_v4(address).value_or(address);
    const bool is_own = gateway::is_loopback(address) || std::ranges::count(own, address) > 0 ||
                        std::ranges::count(own, reached) > 0;
    found.push_back({address, !is_own ? kOther : Listener::is_any_at(port) ? kAgent : kHost});
  }
  return found;
}

Task<std::vector<Address>> addresses_of(const DialerSettings& settings, std::string host,
                                        Clock::duration limit) {
  if (const auto added = gateway::added_address(settings.rules, host)) {
    co_return std::vector<Address>(1, *added);
  }
  co_return co_await resolve_host(std::move(host), settings.dns, limit);
}

Task<Lookup> look_up_on_host(std::shared_ptr<const DialerSettings> settings,
                             Destination destination) {
  const bool is_for_proxy = settings->proxy.takes(destination) &&
                            !gateway::added_address(settings->rules, destination.host) &&
                            !gateway::is_loopback_name(destination.host);
  const Clock::duration limit = is_for_proxy ? kLookupLimitBehindProxy : kLookupLimit;
  std::vector<Address> addresses;
  try {
    addresses = co_await addresses_of(*settings, destination.host, limit);
  } catch (const base::Error&) {
    if (!is_for_proxy) {
      throw;
    }
  }
  const bool is_local = !addresses.empty() && std::ranges::all_of(addresses, gateway::is_loopback);
  Lookup lookup{with_owners(addresses, destination.port), is_for_proxy && !is_local};
  co_return lookup;
}

Task<base::Fd> dial_proxy(const DialerSettings& settings) {
  const Destination& server = settings.proxy.server();
  std::vector<Address> addresses;
  try {
    addresses = co_await addresses_of(settings, server.host, kLookupLimit);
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

Task<base::Fd> connect_on_host(std::shared_ptr<const DialerSettings> settings,
                               Destination destination, std::optional<Address> address) {
  if (address) {
    const std::string whom = destination.text();
    co_return co_await dial_address(*address, destination.port, whom);
  }
  base::Fd socket = co_await dial_proxy(*settings);
  co_await settings->proxy.open_tunnel(socket, destination);
  co_return socket;
}

Task<UpstreamProxy> connect_to_proxy_on_host(std::shared_ptr<const DialerSettings> settings) {
  UpstreamProxy connection{.authorization = settings->proxy.authorization()};
  connection.socket = co_await dial_proxy(*settings);
  co_return connection;
}

Task<> listen_on_host(std::uint16_t port, std::function<void(std::uint16_t)> listening,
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

Dialer host_dialer(const gateway::HostRules& rules, const std::string& dns) {
  const auto settings = std::make_shared<const DialerSettings>(
      DialerSettings{rules, dns, HostProxy::from_environment()});
  return {.look_up = std::bind_front(look_up_on_host, settings),
          .connect = std::bind_front(connect_on_host, settings),
          .listen = listen_on_host,
          .connect_to_proxy = std::bind_front(connect_to_proxy_on_host, settings)};
}

}  // namespace mayfly::agent
