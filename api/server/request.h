// What a route works with: the agent, the caller, and the parts of the request.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/daemon/agent.h"
#include "api/server/exchange.h"
#include "base/json.h"

namespace mayfly::api::mcp {
struct State;
}

namespace mayfly::api {

/// What the loop reads from a request, and then copies from place to place, has at most this many
/// JSON values.
inline constexpr std::size_t kMaxRequestValues = 10'000;

struct Request {
  agent::Agent& agent;
  /// Null on a preview's own port.
  mcp::State* hub;
  Exchange& exchange;
  /// It has the route's scope.
  agent::Caller caller;
  /// What stood for each {...} of the route's path.
  std::vector<std::string> ids;

  /// Whether another agent of the fleet has passed it on.
  bool is_forwarded = false;

  /// Empty if it has none.
  std::string_view key() const;
  /// Finds the caller by the key, unless a peer has named the operator, and counts a request of its
  /// tenant's.
  void authenticate();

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
  Task<> no_fields();

  /// Runs `work`, which is cancelled if the client leaves. For after the body has been read.
  Task<> unless_hung_up(Task<> work);

  /// By default the one that the path names. These two throw kNotFound, and act_for() its tenant.
  agent::SandboxRef sandbox(std::optional<std::string> id = {});
  agent::Snapshot snapshot(const std::string& id);

  /// If the tenant is not the caller's, only the operator may go on. The request is then audited,
  /// and from here on it is that tenant's: so is whatever it makes.
  void act_for(const std::string& tenant, base::Json details);

  /// What ?tenant= asks a list for, after the same check and record.
  std::optional<std::string> listed_tenant();

  Task<> reply(const base::Json& body, int status = 200);
  Task<> reply_no_content();

  /// Counts bytes that the request keeps in memory against its tenant, until it ends.
  void hold(std::size_t bytes);

  std::vector<agent::Quotas::Share> held;
};

}  // namespace mayfly::api
