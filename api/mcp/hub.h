// What outlasts a request: sessions over HTTP, servers that clients share, links and pins.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "agent/daemon/agent.h"
#include "agent/hosting/lasting_sandboxes.h"
#include "agent/hosting/pins.h"
#include "agent/hosting/session.h"
#include "agent/hosting/shared_task.h"
#include "agent/hosting/spec.h"
#include "api/mcp/file_links.h"

namespace mayfly::agent::hosting {
class ServerProcess;
}

namespace mayfly::api::mcp {

class Hub {
 public:
  /// Of one tenant. The longest unused makes way for a new one.
  static constexpr int kMaxSessions = 256;

  explicit Hub(agent::Agent& agent);

  /// Runs the front doors, and then deletes every sandbox that was made for MCP and does not last.
  Task<> during(Task<> front_doors);

  agent::Agent& agent() const { return agent_; }
  agent::TaskGroup& background() { return background_; }
  LastingSandboxes& lasting() { return lasting_; }
  FileLinks& links() { return links_; }
  Pins& pins() { return pins_; }

  /// Throws kNotFound.
  const Spec& named(const std::string& name) const;

  /// Throws kForbidden if the client's key lacks a scope that the spec needs.
  std::shared_ptr<Session> open(Spec spec, std::shared_ptr<Client> client);

  /// `place` is the key and the path that the session belongs to. Returns its id, which is a new
  /// one unless `id` is given.
  std::string remember(std::shared_ptr<Session> session, std::string place, const Spec& spec,
                       std::string id = {});
  /// Null if there is none.
  std::shared_ptr<Session> recall(const std::string& id, const std::string& place);
  void end(const std::string& id);
  /// Whether a session with that identity was ended so recently that its sandbox may still exist.
  bool has_just_ended(const std::string& secret) const { return just_ended_.contains(secret); }

  /// The client that has last taken up the sandbox of a session of our own tools.
  std::weak_ptr<Client>& holder_of(const std::string& sandbox_id) { return holders_[sandbox_id]; }

  /// Where a server that clients share runs. It is ended an hour after the last has let go of this.
  std::shared_ptr<SharedTask<ServerProcess>> room(const std::string& key);

  /// The making of the snapshot of that name, if one is under way.
  SharedTask<std::string>& workshop(const std::string& name) { return workshops_[name]; }

  /// Remembers which servers have to be started anew for each use. It may forget some.
  void note_unforkable(const std::string& key);
  bool is_unforkable(const std::string& key) const { return unforkable_.contains(key); }

  void remove_later(agent::SandboxRef sandbox, agent::Caller owner);

 private:
  template <typename T>
  struct Kept {
    std::shared_ptr<T> thing;
    agent::Clock::duration idle_limit{};
    agent::Clock::time_point used_at = agent::Clock::now();
    std::string place;
  };

  Task<> serve(Task<> front_doors);
  Task<> drop_idle_things();
  /// False if they are all in use.
  bool end_idlest(const std::function<bool(const Kept<Session>&)>& among);

  agent::Agent& agent_;
  const std::map<std::string, Spec> named_;
  std::map<std::string, std::weak_ptr<Client>> holders_;
  agent::TaskGroup removals_;
  agent::TaskGroup background_;
  LastingSandboxes lasting_{agent_, background_};
  FileLinks links_;
  Pins pins_;
  std::map<std::string, SharedTask<std::string>> workshops_;
  std::set<std::string> unforkable_;
  std::map<std::string, Kept<SharedTask<ServerProcess>>> rooms_;
  std::map<std::string, Kept<Session>> sessions_;
  std::map<std::string, Kept<Client>> just_ended_;
};

}  // namespace mayfly::api::mcp
