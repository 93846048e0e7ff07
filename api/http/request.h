// What a route works with: the agent, the caller, and the parts of the request.
#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/agent.h"
#include "api/http/exchange.h"
#include "base/json.h"

namespace mayfly::api::http {

struct Request {
  agent::Agent& agent;
  Exchange& exchange;
  /// It has the route's scope.
  agent::Caller caller;
  /// What stood for each {...} of the route's path.
  std::vector<std::string> ids;

  /// The decoded parameters, in order. Throws kInvalid for one that is malformed.
  std::vector<std::pair<std::string, std::string>> query() const;
  /// The last of that name.
  std::optional<std::string> query(std::string_view name) const;
  /// "1", "true", "0" or "false"; false if it is missing.
  bool flag(std::string_view name) const;
  std::optional<std::uint64_t> number(std::string_view name, std::uint64_t min,
                                      std::uint64_t max) const;

  /// The body. An empty one counts as {}.
  Task<base::Value> json();

  Task<> reply(const base::Json& body, int status = 200);
  Task<> reply_no_content();

  /// Holds the body's share of what all requests together may keep in memory.
  std::shared_ptr<void> held;
};

}  // namespace mayfly::api::http
