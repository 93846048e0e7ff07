#include "api/mcp/routes.h"

#include <array>

#include "api/mcp/origin.h"
#include "api/mcp/state.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

Task<> get_link(Request& request) {
  return request.hub->links.send(request.exchange, request.ids.at(0), request.ids.at(1));
}

// Which scope is needed depends on what is served.
constexpr std::array kMcpRoutes = std::to_array<http::Route>({
    {"OPTIONS", "/mcp", http::Who::kAnyone, serve_preflight},
    {"OPTIONS", "/mcp/{name}", http::Who::kAnyone, serve_preflight},
    {"OPTIONS", "/mcp-files/{id}/{path}", http::Who::kAnyone, serve_preflight},
    {"ANY", "/mcp", http::Who::kAnyKey, serve_endpoint},
    {"ANY", "/mcp/{name}", http::Who::kAnyKey, serve_endpoint},
    {"POST", kStreamPath, http::Who::kAnyKey, serve_stream},
    {"GET", "/mcp-files/{id}/{range}/{name}", http::Who::kAnyone, get_link},
});

}  // namespace

std::span<const http::Route> routes() { return kMcpRoutes; }

std::string agent_url_of(const Request& request) {
  const Head& head = request.exchange.head();
  const bool is_https = !request.agent.config().tls_certificate.empty() ||
                        base::fold(head.field("x-forwarded-proto")) == "https";
  return fmt::format("{}://{}", is_https ? "https" : "http", base::fold(head.field("host")));
}

}  // namespace mayfly::api::mcp
