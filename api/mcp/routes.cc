#include "api/mcp/routes.h"

#include <algorithm>

#include "api/mcp/built_in_server.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

/// The wildcard is for Mcp-Param-*, whose names each tool chooses. It never covers Authorization.
constexpr std::string_view kAllowedFields =
    "Authorization, Content-Type, Last-Event-ID, Mcp-Method, Mcp-Name, Mcp-Protocol-Version, "
    "Mcp-Session-Id, *";

bool is_listed(const Request& request, const std::string& origin) {
  // A browser leaves out its scheme's usual port, and the config may have it.
  const std::string with_port = origin + (origin.starts_with("https:") ? ":443" : ":80");
  return std::ranges::any_of(request.config().mcp_origins, [&](const std::string& listed) {
    return listed == origin || listed == with_port;
  });
}

/// Lets a page that may use MCP read whatever reply follows, even one that refuses its key.
void add_cors_fields(Request& request) {
  request.exchange.add_field("Vary", "Origin");
  if (const std::string origin = base::fold(request.exchange.head().field("origin"));
      is_listed(request, origin)) {
    request.exchange.add_field("Access-Control-Allow-Origin", origin);
    request.exchange.add_field("Access-Control-Expose-Headers",
                               "Mcp-Session-Id, Retry-After, WWW-Authenticate");
  }
}

/// A browser sends its preflight with no key.
Task<> serve_preflight(Request& request) {
  check_origin(request);
  request.exchange.add_field("Access-Control-Allow-Methods", "GET, POST, DELETE");
  request.exchange.add_field("Access-Control-Allow-Headers", kAllowedFields);
  request.exchange.add_field("Access-Control-Max-Age", "7200");
  // Some browsers want this before a public page may reach loopback or a private network.
  request.exchange.add_field("Access-Control-Allow-Private-Network", "true");
  return request.reply_no_content();
}

Task<> get_link(State& state, Request& request) {
  request.service.locate_id(request.context, request.ids.at(0));
  return state.links.send(request.exchange, request.ids.at(0), request.ids.at(1));
}

Route with_cors(Route route) {
  route.add_reply_fields = add_cors_fields;
  return route;
}

}  // namespace

std::string agent_url_of(const Request& request) {
  const Head& head = request.exchange.head();
  const bool is_https = !request.config().tls_certificate.empty() ||
                        base::fold(head.field("x-forwarded-proto")) == "https";
  return fmt::format("{}://{}", is_https ? "https" : "http", base::fold(head.field("host")));
}

void check_origin(const Request& request) {
  const std::string origin = base::fold(request.exchange.head().field("origin"));
  const std::string name = origin.substr(0, origin.rfind(':'));
  // A page on a name that has been rebound to us is of the same origin too, so that is not enough.
  const bool is_ours =
      origin == agent_url_of(request) &&
      (name.ends_with("//localhost") || name.ends_with("//127.0.0.1") || name.ends_with("//[::1]"));
  if (!origin.empty() && !is_ours && !is_listed(request, origin)) {
    base::fail(base::ErrorKind::kForbidden, "the Origin {} is not in the agent's mcp-origin list",
               base::printable(origin));
  }
}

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

Task<> State::during(Task<> front_doors) {
  return agent::first_of(std::move(front_doors), links.drop_expired_periodically());
}

std::shared_ptr<Session> State::open_session(Spec spec, std::shared_ptr<Client> client) {
  const auto context =
      std::make_shared<SessionContext>(hosting, std::move(spec), std::move(client));
  return std::make_shared<Session>(context, context->spec().command.empty()
                                                ? make_built_in_server(context, links)
                                                : make_hosted_server(context));
}

}  // namespace mayfly::api::mcp
