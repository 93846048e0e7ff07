// The sandboxes in which wrapped servers keep their data from one client to the next.
//
// Each is a persistent sandbox like any other. It runs while it has clients, is saved after their
// calls, and is paused when the last has left.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "agent/async/keyed_mutex.h"
#include "agent/hosting/session_context.h"

namespace mayfly::agent::hosting {

/// The server's name, on every sandbox that runs one.
inline constexpr const char* kServerLabel = "mcp_server";
/// lasting_key(). A sandbox gets it only once it is whole and saved.
inline constexpr const char* kKeyLabel = "mcp_key";
/// Of what was installed. Another version takes the sandbox's place, and its data.
inline constexpr const char* kVersionLabel = "mcp_version";
/// The sandbox that --data-from named, so that its data is copied only once.
inline constexpr const char* kDataFromLabel = "mcp_data_from";

/// Empty if it has none.
std::string label_in(const SandboxRecord& record, const std::string& name);

/// A fork has its parent's labels, but is its user's own.
bool is_lasting(const SandboxRecord& record);

class LastingSandboxes {
 public:
  LastingSandboxes(SandboxService& service, TaskGroup& background)
      : service_(service), background_(background) {}

  /// The running sandbox for the context's tenant and spec. It is made or set up again if need be.
  Task<SandboxLease> join(SessionContextRef context);

  /// Saves it shortly, so that a crash loses little of what a call wrote. A failure is shown to
  /// `client`.
  void save_soon(const SandboxHandle& sandbox, std::shared_ptr<Client> client);

  /// One client copies the shared folders for all, since two would take each other's changes for
  /// conflicts. Null if it has left.
  std::shared_ptr<Client> syncer_of(const SandboxHandle& sandbox) const;
  /// The same, but `client` takes over from one that has left.
  std::shared_ptr<Client> appoint_syncer(const SandboxHandle& sandbox,
                                         std::shared_ptr<Client> client);

  /// Pauses those that an agent's crash, or a user's command, has left running.
  void pause_unused();

 private:
  struct Usage {
    SandboxHandle sandbox;
    std::size_t leases = 0;
    /// The VM in which the clients' processes were started.
    std::string run;
    std::weak_ptr<Client> syncer;
    bool is_save_due = false;
    Clock::time_point next_save_at;
  };

  SandboxLease hold(SandboxHandle sandbox);
  Task<SandboxLease> wake(SessionContext& context, SandboxInfo info);
  Task<SandboxLease> rebuild(SessionContextRef context, const SandboxInfo* current,
                             const SandboxInfo* donor);
  Task<> pause_if_unused(SandboxHandle sandbox);
  static Task<> save(std::shared_ptr<Usage> usage, std::shared_ptr<Client> client);

  SandboxService& service_;
  TaskGroup& background_;
  /// By tenant and key. Their sandboxes get one change at a time.
  KeyedMutex mutexes_;
  /// By the sandbox's id, for as long as it has leases.
  std::map<std::string, std::shared_ptr<Usage>> usages_;
};

}  // namespace mayfly::agent::hosting
