#include "agent/gateway/filter_list.h"

#include <algorithm>
#include <functional>

#include "agent/gateway/filters/request_check.h"
#include "agent/gateway/masking/reply_mask.h"
#include "agent/gateway/secret_substitution.h"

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

/// Makes a plain HTTP request into one that a proxy forwards (RFC 9112, 3.2.2). The proxy would go
/// wherever it is told, so every request is addressed to `destination`, and none can upgrade.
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

Filters make_filters(const FilterContext& context) {
  Filters filters;
  filters.push_back(make_request_check(context.check_host));
  // A filter that is added here sees only placeholders, in requests and in replies.
  if (!context.secrets.empty()) {
    auto mask = std::make_unique<ReplyMask>();
    Patterns& echoes = mask->patterns();
    for (const Secret& secret : context.secrets) {
      echoes.add_secret(secret.value, placeholder_for(secret.name));
    }
    // Secrets go in only after the request's host has been checked.
    filters.push_back(std::make_unique<RequestHeadFilter>(
        [secrets = context.secrets, &echoes](Head& head) { put_secrets(head, secrets, &echoes); }));
    filters.push_back(std::move(mask));
  }
  return filters;
}

Filters make_proxy_filters(const Destination& destination, const std::string& authorization) {
  Filters filters;
  filters.push_back(std::make_unique<RequestHeadFilter>(
      std::bind_front(address_to_proxy, destination, authorization)));
  if (!authorization.empty()) {
    // A proxy's error pages quote the request.
    auto mask = std::make_unique<ReplyMask>();
    mask->patterns().add_secret(authorization.substr(authorization.find(' ') + 1), "hidden");
    filters.push_back(std::move(mask));
  }
  return filters;
}

}  // namespace mayfly::agent::gateway
