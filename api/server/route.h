// Which handler answers which request. Each front door gives the server a list of these.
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

}  // namespace mayfly::api
