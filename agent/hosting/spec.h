// What an MCP connection serves: the built-in tools, or someone else's server.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/config/config.h"
#include "agent/gateway/network_options.h"
#include "agent/store/keys.h"
#include "base/json.h"

namespace mayfly::agent::hosting {

/// What gets a VM of its own.
enum class Isolation : std::uint8_t { kCall, kSession, kTenant, kServer };

struct Share {
  std::string path;
  bool is_writable = false;
  /// Only the command line knows these, since it does the copying.
  std::vector<std::string> exclude;
};

struct Spec {
  Isolation isolation = Isolation::kCall;
  std::string template_name;
  std::map<std::string, std::string> env;
  NetworkOptions network;
  std::vector<Share> shares;

  /// Empty for the built-in tools, which have none of the rest.
  std::vector<std::string> command;
  /// In the agent's config. Empty for a client's own.
  std::string name;
  /// With kSession, each client has a process of its own, in a sandbox that outlasts them all.
  bool is_lasting = false;
  /// The id of a lasting sandbox, or the start of one, whose data this server is to go on with.
  std::string data_from;
  /// Stands for the machine and the places that shared and put files come from. Empty for none.
  std::string files_origin;
  std::string setup;
  gateway::Policy setup_policy{.allow_by_default = true};
  /// Stands for the files that the client puts in before the set-up. Empty for none.
  std::string files_digest;
  std::vector<std::string> writable;
  std::optional<std::set<std::string>> tools;
  std::chrono::milliseconds timeout = std::chrono::seconds(55);
  bool snapshot = true;
  bool accept_changes = false;
  bool refresh = false;

  bool is_shared() const { return isolation > Isolation::kSession; }
};

/// Throws kInvalid, naming the field.
Spec read_spec(const base::Value& json, const Limits& limits);

/// Those of the agent's config, by name.
std::map<std::string, Spec> read_named_specs(const Config& config);

std::string short_digest(const base::Json& json);

/// Specs with the same fingerprint behave alike. The values of secrets are no part of it.
std::string fingerprint_of(const Spec& spec);

/// Stands for all that clients must agree on to share a sandbox, but for their tenant and the
/// values of their variables and secrets. It must stay the same in every release, or servers would
/// not find their data.
std::string lasting_key(const Spec& spec);

/// Where npx's and uvx's packages are installed.
inline constexpr const char* kPackageFolder = "/opt/mcp";

/// How a server's command is installed, and then started offline.
struct Launch {
  /// The package, or the program and its script. Other arguments may hold secrets.
  std::string label;
  /// Empty unless the command is npx's or uvx's. It has none of the server's arguments either.
  std::string setup;
  std::string start;
  /// The program or script that is the server, as the command gives it. Empty for a package.
  std::string file;
};

/// Throws kInvalid for an npx or uvx command that names nothing to run.
Launch plan_launch(const std::vector<std::string>& command);

/// What people know a hosted server by.
inline std::string label_of(const Spec& spec) {
  return spec.name.empty() ? plan_launch(spec.command).label : spec.name;
}

}  // namespace mayfly::agent::hosting
