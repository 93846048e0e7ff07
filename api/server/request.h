// What a route works with: the service, the caller, and the parts of the request.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/sandbox/service.h"
#include "api/server/exchange.h"
#include "base/json.h"

namespace mayfly::api {

/// What the loop reads from a request, and then copies from place to place, has at most this many
/// JSON values.
inline constexpr std::size_t kMaxRequestValues = 10'000;

struct Request {
  agent::SandboxService& service;
  Exchange& exchange;
  agent::RequestContext context;
  /// What stood for each {...} of the route's path.
  std::vector<std::string> ids;
  /// The body, once json() has read it. The request can then still be forwarded.
  std::optional<std::string> json_text;
  std::vector<agent::Quotas::Share> held;

  const agent::Caller& caller() const { return context.caller; }
  const agent::Config& config() const { return service.config(); }

  /// Empty if it has none.
  std::string_view key() const;

  /// The decoded parameters, in order. Throws kInvalid for one that is malformed.
  std::vector<std::pair<std::string, std::string>> query() const;
  /// The last of that name.
  std::optional<std::string> query(std::string_view name) const;
  /// "1", "true", "0" or "false"; false if it is missing.
  bool flag(std::string_view name) const;
  std::optional<std::uint64_t> number(std::string_view name, std::uint64_t min,
                                      std::uint64_t max) const;

  Task<std::string> text();
  /// An empty body counts as {}.
  Task<base::Value> json();
  /// A large one is parsed off the loop.
  Task<base::Value> parse(std::string_view body) const;
  /// For a request that has none: refuses any by name.
  Task<> no_fields() {
    const base::Value body = co_await json();
    body.allow_only({});
  }

  /// Runs `work`, which is cancelled if the client leaves. For after the body has been read.
  Task<> unless_hung_up(Task<> work) {
    return agent::first_of(std::move(work), exchange.until_hang_up());
  }

  // For the sandbox that the path names.
  Task<agent::SandboxHandle> sandbox(agent::Intent intent = agent::Intent::kUse) {
    return service.open(context, ids.at(0), intent);
  }
  Task<agent::SandboxInfo> sandbox_info() { return service.describe(context, ids.at(0)); }

  Task<> reply(const base::Json& body, int status = 200) {
    return exchange.reply_json(status, base::to_json_text(body));
  }
  Task<> reply_no_content() { return exchange.reply(204, "application/json", ""); }

  /// Counts bytes that the request keeps in memory against its tenant, until it ends.
  void hold(std::size_t bytes) { held.push_back(service.reserve_memory(caller(), bytes)); }
};

}  // namespace mayfly::api
