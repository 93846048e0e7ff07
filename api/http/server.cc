#include "api/http/server.h"

#include <array>

#include "agent/log.h"
#include "agent/state/usage.h"
#include "api/http/errors.h"
#include "api/http/exchange.h"
#include "api/http/run_routes.h"
#include "base/text.h"
#include "base/version.h"

namespace mayfly::api::http {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;

Task<> get_health(agent::Agent& agent, Exchange& exchange) {
  const bool emulated = agent.config().accel == agent::Accel::kEmulated;
  return exchange.reply_json(
      200, emulated ? fmt::format(R"({{"version":"{}","accel":"emulated","warning":"{}"}})",
                                  base::version(), agent::kEmulatedWarning)
                    : fmt::format(R"({{"version":"{}","accel":"kvm"}})", base::version()));
}

Task<> get_usage(agent::Agent& agent, Exchange& exchange) {
  const agent::Usage usage = agent::measure_usage(agent.config().state_dir, agent.blank_vmms());
  return exchange.reply_json(
      200, fmt::format(R"({{"vms":{},"descriptors":{},"resident_bytes":{},"files":{}}})", usage.vms,
                       usage.descriptors, usage.resident_bytes, usage.files));
}

struct Route {
  std::string_view method;
  std::string_view path;
  Task<> (*handler)(agent::Agent&, Exchange&);
};

constexpr std::array kRoutes = {
    Route{"GET", "/healthz", get_health}, Route{"HEAD", "/healthz", get_health},
    Route{"POST", "/v1/run", post_run},   Route{"POST", "/v1/run/stream", post_run_stream},
    Route{"GET", "/v1/usage", get_usage},
};

std::string_view bearer_key(const Head& head) {
  constexpr std::size_t kSchemeSize = std::string_view("bearer ").size();
  const std::string_view value = head.field("authorization");
  const bool is_bearer =
      value.size() > kSchemeSize && base::fold(value.substr(0, kSchemeSize)) == "bearer";
  return is_bearer ? base::trim(value.substr(kSchemeSize)) : "";
}

Task<> dispatch(agent::Agent& agent, Exchange& exchange) {
  const Head& head = exchange.head();
  if (head.path.starts_with("/v1/")) {
    agent.authorize(bearer_key(head));
  }
  for (const Route& route : kRoutes) {
    if (route.method == head.method && route.path == head.path) {
      return route.handler(agent, exchange);
    }
  }
  base::fail(ErrorKind::kNotFound, "there is no route {} {}", base::printable(head.method),
             base::printable(head.path));
}

Task<> reply_with(const base::Error& error, Exchange& exchange) {
  const int status = status_of(error.kind());
  if (status == 503) {
    agent::log_warning(error.what());
  }
  return exchange.reply_json(status, error_json(error),
                             error.kind() == ErrorKind::kBusy ? "Retry-After: 1\r\n"
                             : status == 401                  ? "WWW-Authenticate: Bearer\r\n"
                                                              : "");
}

Task<> answer(agent::Agent& agent, Exchange& exchange, std::string surplus) {
  std::optional<base::Error> failure;
  try {
    const bool came = co_await exchange.read_head(std::move(surplus));
    if (came) {
      co_await dispatch(agent, exchange);
    }
  } catch (const std::exception& error) {
    failure = as_error(error);
  }
  if (failure && !exchange.has_replied()) {
    co_await reply_with(*failure, exchange);
  }
}

Task<> discard_input(agent::Stream& stream) {
  for (std::string_view bytes = "?"; !bytes.empty();) {
    bytes = co_await stream.read();
  }
}

}  // namespace

Task<> serve_client(agent::Agent& agent, base::Fd socket) {
  agent::Stream stream(std::move(socket));
  std::string surplus;
  for (bool reusable = true; reusable;) {
    Exchange exchange(stream);
    try {
      co_await answer(agent, exchange, std::move(surplus));
    } catch (const base::Error&) {
      // The client left before it could be told.
      co_return;
    }
    reusable = exchange.is_reusable();
    surplus = exchange.surplus();
  }
  // Closing with unread input resets the connection, and the client may lose the reply with it.
  stream.shut_down(SHUT_WR);
  co_await agent::within(5s, discard_input(stream));
}

}  // namespace mayfly::api::http
