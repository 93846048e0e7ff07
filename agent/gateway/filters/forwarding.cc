#include "agent/gateway/filters/forwarding.h"

#include <algorithm>
#include <functional>

namespace mayfly::agent::traffic {
namespace {

std::string url_at(gateway::Destination destination, std::string_view target) {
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

void address_to_proxy(const gateway::Destination& destination, const std::string& authorization,
                      ReplyMask* mask, Head& request) {
  request.target = url_at(destination, request.target);
  for (const char* name : {"upgrade", "keep-alive", "proxy-connection", "proxy-authorization"}) {
    request.remove(name);
  }
  // A proxy that overlooked a body could otherwise take it for a request to another host.
  request.set("Connection", "close");
  if (!authorization.empty()) {
    request.set("Proxy-Authorization", authorization);
    mask->expect_reply_to(request);
  }
}

}  // namespace

Forwarder::Forwarder(const gateway::Destination& destination, const std::string& authorization,
                     ReplyMask* mask)
    : requests_([](std::string_view) {},
                std::bind_front(address_to_proxy, destination, authorization, mask), 0) {
  // It is shown no reply, so nothing counts as an upgrade.
  requests_.from_server({});
  if (!authorization.empty()) {
    mask->patterns().add_secret(authorization.substr(authorization.find(' ') + 1), "hidden");
  }
}

std::string Forwarder::pass(std::string_view bytes) {
  std::string out;
  while (!bytes.empty()) {
    out += requests_.from_guest(bytes);
  }
  return out;
}

}  // namespace mayfly::agent::traffic
