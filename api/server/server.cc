#include "api/server/server.h"

#include <algorithm>
#include <array>
#include <map>

#include "agent/async/log.h"
#include "api/server/client_connection.h"
#include "api/server/forward.h"
#include "api/wire/errors.h"
#include "base/text.h"

namespace mayfly::api {
namespace {

using base::ErrorKind;

constexpr std::array kBucketSeconds = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                       0.25,  0.5,    1.0,   2.5,  10.0,  60.0};

struct Tally {
  std::map<int, std::uint64_t> by_status;
  std::array<std::uint64_t, kBucketSeconds.size()> no_longer_than{};
  std::uint64_t count = 0;
  double seconds = 0;
};

/// Labels come from the route table alone, so no client can add a series.
std::map<std::pair<std::string_view, std::string_view>, Tally> tallies;

/// `status` is zero if the client left before there was a reply.
void count_request(const Route& route, int status, agent::Clock::duration time) {
  const double seconds = std::chrono::duration<double>(time).count();
  Tally& tally = tallies[{route.method, route.path}];
  ++tally.by_status[status];
  ++tally.count;
  tally.seconds += seconds;
  for (std::size_t i = 0; i < kBucketSeconds.size(); ++i) {
    tally.no_longer_than[i] += seconds <= kBucketSeconds[i] ? 1 : 0;
  }
}

/// `ids` gets the parts of the path that stood for those in braces.
bool matches(std::string_view pattern, std::string_view path, std::vector<std::string>& ids) {
  ids.clear();
  for (std::size_t brace = 0; (brace = pattern.find('{')) != pattern.npos;) {
    if (pattern == "/{path}") {
      return true;
    }
    if (!path.starts_with(pattern.substr(0, brace))) {
      return false;
    }
    path.remove_prefix(brace);
    const std::string_view id = path.substr(0, path.find('/'));
    ids.push_back(base::fold(id));
    path.remove_prefix(id.size());
    pattern.remove_prefix(pattern.find('}') + 1);
  }
  return path == pattern;
}

const Route* find_route(const Routes& routes, Request& request) {
  const Head& head = request.exchange.head();
  // With two, a proxy in front of us might take a request for a preview's, and we for the API's.
  if (std::ranges::count_if(head.fields, [](const auto& field) { return field.is("host"); }) > 1) {
    base::fail(ErrorKind::kInvalid, "the request has more than one Host");
  }
  const auto found = std::ranges::find_if(routes, [&](const Route& route) {
    return route.claims != nullptr ? route.claims(head)
                                   : (route.method == head.method || route.method == "ANY") &&
                                         matches(route.path, head.path, request.ids);
  });
  return found == routes.end() ? nullptr : &*found;
}

Task<> dispatch(Request& request, const Route* route, ClientConnection& connection) {
  const Head& head = request.exchange.head();
  request.context = {.method = head.method,
                     .target = head.target,
                     .wanted_host = base::fold(head.field("mayfly-host")),
                     .voucher = std::string(head.field(agent::kPeerField))};
  if (route != nullptr && route->add_reply_fields != nullptr) {
    route->add_reply_fields(request);
  }
  // A client with no key does not learn which of the API's paths exist.
  std::optional<std::string> key;
  if (route != nullptr ? route->key == Key::kNeeded : head.path.starts_with("/v1/")) {
    key = request.key();
  }
  const bool has_key = key.has_value();
  co_await request.service.authenticate(request.context, std::move(key));
  if (has_key) {
    connection.charge(request.service, request.context.caller);
  }
  if (route == nullptr) {
    base::fail(ErrorKind::kNotFound, "there is no route {} {}", base::printable(head.method),
               base::printable(head.path));
  }
  std::optional<agent::ServedElsewhere> elsewhere;
  try {
    co_await route->handler(request);
  } catch (const agent::ServedElsewhere& thrown) {
    if (!can_forward(request)) {
      throw;
    }
    elsewhere = thrown;
  }
  if (elsewhere) {
    co_await forward(request, *elsewhere);
  }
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

Task<> answer(agent::SandboxService& service, const Routes& routes, Exchange& exchange,
              std::string surplus, ClientConnection& connection) {
  Request request{service, exchange};
  const Route* route = nullptr;
  agent::Clock::time_point start;
  std::optional<base::Error> failure;
  try {
    connection.note_idle();
    const bool came = co_await exchange.read_head(std::move(surplus));
    connection.note_request();
    if (!came) {
      co_return;
    }
    start = agent::Clock::now();
    route = find_route(routes, request);
    co_await dispatch(request, route, connection);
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

}  // namespace

std::string metric_heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {2}\n# TYPE {0} {1}\n", name, type, help);
}

std::string request_metrics() {
  constexpr std::string_view kCounts = "mayfly_http_requests_total";
  constexpr std::string_view kTimes = "mayfly_http_request_duration_seconds";
  std::string counts = metric_heading(kCounts, "counter", "Requests that have ended.");
  std::string times =
      metric_heading(kTimes, "histogram", "From a request's headers to its reply's end.");
  for (const auto& [route, tally] : tallies) {
    const std::string labels = fmt::format(R"(method="{}",route="{}")", route.first, route.second);
    for (const auto& [status, count] : tally.by_status) {
      counts += fmt::format("{}{{{},status=\"{}\"}} {}\n", kCounts, labels, status, count);
    }
    for (std::size_t i = 0; i < kBucketSeconds.size(); ++i) {
      times += fmt::format("{}_bucket{{{},le=\"{}\"}} {}\n", kTimes, labels, kBucketSeconds[i],
                           tally.no_longer_than[i]);
    }
    times +=
        fmt::format("{0}_bucket{{{1},le=\"+Inf\"}} {2}\n{0}_count{{{1}}} {2}\n{0}_sum{{{1}}} {3}\n",
                    kTimes, labels, tally.count, tally.seconds);
  }
  return counts + times;
}

Task<> serve_connection(agent::SandboxService& service, const Routes& routes,
                        agent::Stream stream) {
  const std::string address = stream.peer_address();
  ClientConnection connection(stream);
  std::string surplus;
  for (bool reusable = true; reusable;) {
    Exchange exchange(stream, address);
    try {
      co_await answer(service, routes, exchange, std::move(surplus), connection);
    } catch (const base::Error&) {
      // The client left before it could be told.
      co_return;
    }
    reusable = exchange.is_reusable();
    surplus = exchange.surplus();
  }
  connection.note_idle();
  co_await stream.linger();
}

}  // namespace mayfly::api
