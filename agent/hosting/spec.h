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

/// What people know a hosted server by.
std::string label_of(const Spec& spec);

/// Throws kInvalid, naming the field.
Spec read_spec(const base::Value& json, const Limits& limits);

/// Those of the agent's config, by name.
std::map<std::string, Spec> read_named_specs(const Config& config);

}  // namespace mayfly::agent::hosting
