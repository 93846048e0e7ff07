// The sessions that outlast a request, since their clients speak HTTP.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "agent/hosting/session.h"

namespace mayfly::agent::hosting {

/// The value is in use for as long as anything else holds it.
template <typename T>
struct IdleEntry {
  std::shared_ptr<T> value;
  Clock::duration idle_limit{};
  Clock::time_point used_at = Clock::now();
  /// For a session: the key and the path that it belongs to.
  std::string endpoint;
};

template <typename T>
void drop_idle(std::map<std::string, IdleEntry<T>>& entries) {
  const Clock::time_point now = Clock::now();
  for (auto& [key, entry] : entries) {
    entry.used_at = entry.value.use_count() > 1 ? now : entry.used_at;
  }
  std::erase_if(entries, [&](const auto& each) {
    return each.second.used_at + each.second.idle_limit < now;
  });
}

class SessionTable {
 public:
  /// Of one tenant. The longest unused makes way for a new one.
  static constexpr int kMaxSessions = 256;

  /// Returns the session's id, which is a new one unless `id` is given.
  std::string add(std::shared_ptr<Session> session, std::string endpoint, std::string id = {});
  /// Null if there is none.
  std::shared_ptr<Session> find(const std::string& id, const std::string& endpoint);
  void end(const std::string& id);
  /// Whether a session with that identity was ended so recently that its sandbox may still exist.
  bool has_just_ended(const std::string& secret) const { return just_ended_.contains(secret); }

  void sweep();
  void clear() { sessions_.clear(); }

 private:
  /// False if they are all in use.
  bool drop_idlest(const std::function<bool(const IdleEntry<Session>&)>& among);

  std::map<std::string, IdleEntry<Session>> sessions_;
  std::map<std::string, IdleEntry<void>> just_ended_;
};

}  // namespace mayfly::agent::hosting
