#include "api/mcp/routes.h"

#include "agent/hosting/hosted_server.h"
#include "api/mcp/built_in_server.h"
#include "api/mcp/origin.h"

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
