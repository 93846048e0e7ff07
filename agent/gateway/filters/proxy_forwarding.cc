#include "agent/gateway/filters/proxy_forwarding.h"

#include <algorithm>
#include <functional>

namespace mayfly::agent::gateway {
namespace {

std::string url_at(Destination destination, std::string_view target) {
  if (target == "*") {
    target = {};
  } else if (!target.starts_with('/')) {
    target.remove_prefix(target.find("://") + 3);
    target.remove_prefix(std::min(target.find_first_of("/?"), target.size()));
  }
  std::string authority = destination.text();
  if (destination.port == 80) {
    authority.resize(authority.rfind(':'));
  }
  return fmt::format("http://{}{}{}", authority, target.starts_with('/') ? "" : "/", target);
}

void address_to_proxy(const Destination& destination, const std::string& authorization,
                      Head& request) {
  request.target = url_at(destination, request.target);
  for (const char* name : {"upgrade", "keep-alive", "proxy-connection", "proxy-authorization"}) {
    request.remove(name);
  }
  // A proxy that overlooked a body could otherwise take it for a request to another host.
  request.set("Connection", "close");
  if (!authorization.empty()) {
    request.set("Proxy-Authorization", authorization);
  }
}

}  // namespace

std::unique_ptr<Filter> make_proxy_forwarding(Destination destination, std::string authorization) {
  return std::make_unique<RequestHeadFilter>(
      std::bind_front(address_to_proxy, std::move(destination), std::move(authorization)));
}

}  // namespace mayfly::agent::gateway
