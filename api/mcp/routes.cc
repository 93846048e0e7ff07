#include "api/mcp/routes.h"

#include "api/mcp/origin.h"
#include "api/mcp/state.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

Task<> get_link(State& state, Request& request) {
  request.service.locate_id(request.context, request.ids.at(0));
  return state.links.send(request.exchange, request.ids.at(0), request.ids.at(1));
}

Route with_cors(Route route) {
  route.add_reply_fields = add_cors_fields;
  return route;
}

}  // namespace

Routes routes(State& state) {
  const auto with_state = [&](auto* handler) { return std::bind_front(handler, std::ref(state)); };
  return {
      with_cors({"OPTIONS", "/mcp", serve_preflight, Key::kNotNeeded}),
      with_cors({"OPTIONS", "/mcp/{name}", serve_preflight, Key::kNotNeeded}),
      with_cors({"OPTIONS", "/mcp-files/{id}/{path}", serve_preflight, Key::kNotNeeded}),
      with_cors({"ANY", "/mcp", with_state(serve_endpoint)}),
      with_cors({"ANY", "/mcp/{name}", with_state(serve_endpoint)}),
      with_cors({"GET", "/mcp-files/{id}/{range}/{name}", with_state(get_link), Key::kNotNeeded}),
      {"POST", kStreamPath, with_state(serve_stream)},
  };
}

std::string agent_url_of(const Request& request) {
  const Head& head = request.exchange.head();
  const bool is_https = !request.config().tls_certificate.empty() ||
                        base::fold(head.field("x-forwarded-proto")) == "https";
  return fmt::format("{}://{}", is_https ? "https" : "http", base::fold(head.field("host")));
}

}  // namespace mayfly::api::mcp
