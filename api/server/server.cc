#include "api/server/server.h"

#include <algorithm>

#include "agent/async/log.h"
#include "api/http/metrics.h"
#include "api/http/preview/entrances.h"
#include "api/http/routes.h"
#include "api/mcp/origin.h"
#include "api/mcp/routes.h"
#include "api/mcp/state.h"
#include "api/server/routing.h"
#include "api/wire/errors.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

using base::ErrorKind;

/// The preview whose own port a client has connected to, if any.
using Door = std::optional<agent::PreviewName>;

/// What the metrics count previews under.
constexpr Route kPreviews{"ANY", "preview", Who::kAnyone, nullptr};

void admit(Request& request, Access access) {
  request.authenticate();
  if (const auto* scope = std::get_if<agent::Scope>(&access)) {
    agent::require(request.caller, *scope);
  } else if (access == Access(Who::kOperator)) {
    agent::require_operator(request.caller, "use this route");
  }
}

bool needs_key(const Head& head, const Route* route) {
  return route != nullptr ? route->access != Access(Who::kAnyone) : head.path.starts_with("/v1/");
}

void check_route(Request& request, const Route* route) {
  const Head& head = request.exchange.head();
  if (needs_key(head, route)) {
    admit(request, route != nullptr ? route->access : Who::kAnyKey);
  }
  if (route == nullptr) {
    base::fail(ErrorKind::kNotFound, "there is no route {} {}", base::printable(head.method),
               base::printable(head.path));
  }
}

Task<> dispatch_in_fleet(Request& request, const Route* route) {
  co_await receive_in_fleet(request, needs_key(request.exchange.head(), route));
  check_route(request, route);
  const bool is_answered = co_await route_in_fleet(request, route->path);
  if (!is_answered) {
    co_await route->handler(request);
  }
}

Task<> enter_in_fleet(Request& request, agent::PreviewName name) {
  co_await receive_in_fleet(request, false);
  const bool is_answered = co_await route_preview(request, name.sandbox_id);
  if (!is_answered) {
    co_await preview::enter_by_host(request, std::move(name));
  }
}

/// Sets `route` to what answers the request.
Task<> route_request(Request& request, const Door& door, const Route*& route) {
  const Head& head = request.exchange.head();
  // With two, something in front of us might take a request for a preview's, and we for the API's.
  if (std::ranges::count_if(head.fields, [](const auto& field) { return field.is("host"); }) > 1) {
    base::fail(ErrorKind::kInvalid, "the request has more than one Host");
  }
  const auto named = agent::preview_named(head.field("host"));
  const bool in_fleet = request.agent.roaming() != nullptr;
  if (door || named) {
    route = &kPreviews;
    return door ? preview::enter_by_loopback(request, *door)
                : (in_fleet ? enter_in_fleet : preview::enter_by_host)(request, *named);
  }
  route = find_route(api_routes(), head, request.ids);
  route = route != nullptr ? route : find_route(mcp::routes(), head, request.ids);
  if (head.path.starts_with("/mcp")) {
    mcp::add_cors_fields(request);
  }
  if (in_fleet) {
    return dispatch_in_fleet(request, route);
  }
  check_route(request, route);
  return route->handler(request);
}

Task<> reply_with(const base::Error& error, Exchange& exchange) {
  const int status = status_of(error.kind());
  if (status == 503) {
    agent::log_warning(error.what());
  }
  const bool may_pass = error.kind() == ErrorKind::kBusy || error.kind() == ErrorKind::kOverLimit;
  return exchange.reply_json(status, error_json(error),
                             may_pass        ? "Retry-After: 1\r\n"
                             : status == 401 ? "WWW-Authenticate: Bearer\r\n"
                                             : "");
}

Task<> answer(agent::Agent& agent, mcp::State* hub, const Door& door, Exchange& exchange,
              std::string surplus) {
  Request request{agent, hub, exchange};
  const Route* route = nullptr;
  agent::Clock::time_point start;
  std::optional<base::Error> failure;
  try {
    const bool came = co_await exchange.read_head(std::move(surplus));
    if (!came) {
      co_return;
    }
    start = agent::Clock::now();
    co_await route_request(request, door, route);
  } catch (const boost::system::system_error&) {
    // The agent is stopping.
    throw;
  } catch (const std::exception& error) {
    failure = as_error(error);
  }
  if (failure && !exchange.has_replied()) {
    co_await reply_with(*failure, exchange);
  }
  if (route != nullptr) {
    count_request(*route, exchange.status(), agent::Clock::now() - start);
  }
}

Task<> serve_connection(agent::Agent& agent, mcp::State* hub, Door door, agent::Stream stream) {
  const std::string address = stream.peer_address();
  std::string surplus;
  for (bool reusable = true; reusable;) {
    Exchange exchange(stream, address);
    try {
      co_await answer(agent, hub, door, exchange, std::move(surplus));
    } catch (const base::Error&) {
      // The client left before it could be told.
      co_return;
    }
    reusable = exchange.is_reusable();
    surplus = exchange.surplus();
  }
  co_await stream.linger();
}

/// On a preview's own loopback port, where there are no routes.
Task<> serve_visitor(agent::Agent& agent, agent::PreviewName name, agent::Stream socket) {
  return serve_connection(agent, nullptr, std::move(name), std::move(socket));
}

}  // namespace

Task<> serve(agent::Agent& agent, agent::Listen listen) {
  mcp::State hub(agent.hosting());
  const agent::Service front_door = [&](agent::Stream socket) {
    return serve_connection(agent, &hub, std::nullopt, std::move(socket));
  };
  co_await agent.during(hub.during(listen(front_door)), serve_visitor);
}

}  // namespace mayfly::api::http
