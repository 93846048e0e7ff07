// The HTTP server that the front doors share. Each gives it a list of routes.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "api/server/request.h"

namespace mayfly::api {

using Handler = std::function<Task<>(Request&)>;

/// What a key may do is for SandboxService to say.
enum class Key : std::uint8_t { kNeeded, kNotNeeded };

struct Route {
  /// Or "ANY".
  std::string_view method;
  /// A part in braces stands for any one part, but a last one named {path} for all the rest.
  std::string_view path;
  Handler handler;
  Key key = Key::kNeeded;
  /// If set, this chooses the route's requests, and its path is only a name for the metrics.
  bool (*claims)(const Head&) = nullptr;
  /// Runs before the key is checked, so the headers that it adds go with a refusal too.
  void (*add_reply_fields)(Request&) = nullptr;
};

/// The first that matches answers.
using Routes = std::vector<Route>;

/// Answers a client's requests until it leaves. Each is authenticated and given to its route, or
/// forwarded if the service says that another host must answer.
Task<> serve_connection(agent::SandboxService& service, const Routes& routes, agent::Stream stream);

/// Returns the counts and times of requests by route, in Prometheus's text format.
std::string request_metrics();

std::string metric_heading(std::string_view name, std::string_view type, std::string_view help);

}  // namespace mayfly::api
