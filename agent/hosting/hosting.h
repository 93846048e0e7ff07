// All that MCP sessions share on one host. The daemon owns it.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "agent/hosting/lasting_sandboxes.h"
#include "agent/hosting/pins.h"
#include "agent/hosting/session.h"

namespace mayfly::agent::hosting {

class ServerProcess;

struct Hosting {
  /// The store and the quotas are for the pins.
  Hosting(SandboxService& sandbox_service, Store& store, Quotas& quotas);

  /// Runs the front doors, and then deletes every sandbox that was made for MCP and does not last.
  Task<> during(Task<> front_doors);

  /// A server from the agent's config. Throws kNotFound.
  const Spec& named_spec(const std::string& name) const;

  /// A server that clients share. It is ended an hour after the last one has dropped the result.
  std::shared_ptr<SharedTask<ServerProcess>> shared_process(const std::string& key);

  void remove_later(SandboxHandle sandbox);

  SandboxService& service;
  const std::map<std::string, Spec> named_specs;
  /// By sandbox: the client of the built-in tools that leased it last.
  std::map<std::string, std::weak_ptr<Client>> session_holders;
  /// These outlast `background`, whose tasks start some as they end.
  TaskGroup removals;
  TaskGroup background;
  LastingSandboxes lasting{service, background};
  Pins pins;
  /// The ids of servers' snapshots that are being taken, by tenant and purpose.
  std::map<std::string, SharedTask<std::string>> pending_snapshots;
  /// Servers that have to be started anew for each use. Some may have been forgotten.
  std::set<std::string> unforkable;
  std::map<std::string, IdleEntry<SharedTask<ServerProcess>>> shared_processes;
  SessionTable sessions;
};

}  // namespace mayfly::agent::hosting
