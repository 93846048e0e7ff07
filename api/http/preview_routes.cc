// A sandbox's previews, and the three ways in which a request reaches a port of a guest.

#include <algorithm>

#include <nlohmann/json.hpp>

#include "api/http/handlers.h"
#include "api/http/preview/relay.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

using preview::RelayContext;

base::Json preview_json(const agent::Preview& preview) {
  return {{"port", preview.port}, {"url", preview.url}};
}

/// The {port} that follows the sandbox's id.
std::uint16_t port_in_path(const Request& request) {
  const auto port = agent::port_numbered(request.ids.at(1));
  if (!port) {
    base::fail(base::ErrorKind::kInvalid, "the port must be a number from 1 to 65535, not \"{}\"",
               base::printable(request.ids.at(1)));
  }
  return *port;
}

/// In the emulated host, the socket is one end of a tunnel, which tells nothing of the client.
std::string scheme_of_listener(const Request& request) {
  if (!request.config().tls_certificate.empty()) {
    return "https";
  }
  return request.exchange.client_address().empty() ? "" : "http";
}

/// What cannot be passed on is refused here, before the sandbox is disturbed.
agent::Visit visit_for(Request& request, const RelayContext& context) {
  const IsKey is_key = [&](std::string_view word) {
    return request.service.owner_of_key(word).has_value();
  };
  return [&, head = preview::head_for_guest(request.exchange.head(), context, is_key)](
             agent::RawChannel& guest) {
    return preview::relay(request.exchange, context, head, guest);
  };
}

Task<> proxy_without_key(Request& request, agent::PreviewName name, std::string scheme,
                         bool shares_cookies = false) {
  const RelayContext context{.port = name.port,
                             .scheme = std::move(scheme),
                             .client_address = request.exchange.client_address(),
                             .shares_cookies = shares_cookies};
  const agent::Visit visit = visit_for(request, context);
  co_await request.service.visit_preview(std::move(name), visit);
}

Task<> send_to(Exchange& exchange, std::string url) {
  const std::string fields = fmt::format("Location: {}\r\nCache-Control: no-store\r\n", url);
  co_await exchange.reply(307, "text/plain", std::move(url), fields);
}

/// Some browsers leave Sec-Fetch-Site out of a WebSocket's handshake, but never Origin.
bool is_from_browser(const Head& head) {
  const std::string_view origin = head.field("origin");
  return !head.field("sec-fetch-site").empty() ||
         (!origin.empty() && origin != fmt::format("http://{}", head.field("host")));
}

/// "/v1/sandboxes/{id}/proxy/{port}", as the client spelled it.
std::string prefix_of(const std::string& path) {
  constexpr int kSegments = 5;
  int slashes = 0;
  return {path.begin(),
          std::ranges::find_if(path, [&](char c) { return c == '/' && ++slashes > kSegments; })};
}

}  // namespace

Task<> post_port(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const base::Value body = co_await request.json();
  body.allow_only({"port"});
  const auto port = body["port"].integer<std::uint16_t>(1);
  const agent::Preview preview = co_await sandbox.open_preview(port);
  co_await request.reply(preview_json(preview));
}

Task<> get_ports(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const std::vector<agent::Preview> previews = co_await sandbox.previews();
  base::Json list = base::Json::array();
  for (const agent::Preview& preview : previews) {
    list.push_back(preview_json(preview));
  }
  co_await request.reply(list);
}

Task<> delete_port(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  co_await sandbox.close_preview(port_in_path(request));
  co_await request.reply_no_content();
}

Task<> proxy_by_route(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const RelayContext context{.port = port_in_path(request),
                             .prefix = prefix_of(request.exchange.head().path),
                             .scheme = scheme_of_listener(request),
                             .client_address = request.exchange.client_address()};
  const agent::Visit visit = visit_for(request, context);
  co_await sandbox.visit_port(context.port, visit);
}

Task<> proxy_by_host(Request& request) {
  agent::PreviewName name = agent::preview_named(request.exchange.head().field("host")).value();
  co_await request.service.locate_preview(request.context, name.sandbox_id);
  // The domain's URLs are https, even where something in front of us ends the TLS.
  const std::string& domain = request.config().preview_domain;
  const bool is_its_url = base::fold(request.exchange.head().field("host")) ==
                          fmt::format("{}.{}", name.label(), domain);
  const std::string scheme = is_its_url ? "https" : scheme_of_listener(request);
  co_await proxy_without_key(request, std::move(name), scheme);
}

Task<> proxy_by_loopback(Request& request, agent::PreviewName name) {
  const Head& head = request.exchange.head();
  const std::string host = base::fold(head.field("host"));
  const std::size_t colon = std::min(host.find(':', host.rfind(']') + 1), host.size());
  if (host.substr(0, colon) == name.loopback_name() || agent::preview_named(host) == name) {
    return proxy_without_key(request, std::move(name), "http");
  }
  // Any web page could have its own name resolve to this machine, and then read the preview.
  if (!agent::is_loopback_host(host)) {
    base::fail(base::ErrorKind::kForbidden,
               "this preview does not answer to the Host \"{}\". Use 127.0.0.1 or localhost",
               base::printable(host));
  }
  // Browsers keep cookies by host and not by port. They resolve every name below "localhost"
  // themselves, which programs do not.
  if (head.field("sec-fetch-mode") == "navigate" && head.target.starts_with('/')) {
    return send_to(request.exchange, fmt::format("http://{}{}{}", name.loopback_name(),
                                                 host.substr(colon), head.target));
  }
  return proxy_without_key(request, std::move(name), "http", is_from_browser(head));
}

}  // namespace mayfly::api::http
