// A session is one client's requests to one server: they run side by side, and each can be
// cancelled. A table keeps the sessions of HTTP clients from one request to the next.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "agent/hosting/session_context.h"

namespace mayfly::agent::hosting {

/// The built-in tools, or a hosted server.
class Server {
 public:
  virtual ~Server() = default;

  /// The response need not have the id. What else belongs to the request goes to `related`.
  virtual Task<Message> answer(Message request, Outbox& related) = 0;

  /// A notification, or a response to what the server asked.
  virtual void receive(Message message) = 0;
};

/// A proxy for someone else's server, which runs in a VM for each call, session, tenant or server.
std::unique_ptr<Server> make_hosted_server(SessionContextRef context);

class Session {
 public:
  static constexpr std::size_t kMaxRequests = 64;

  Session(SessionContextRef context, std::unique_ptr<Server> server)
      : context_(std::move(context)), server_(std::move(server)) {}
  ~Session() { client().leave(); }

  const SessionContext& context() const { return *context_; }
  Client& client() const { return *context_->client(); }

  /// The request can be cancelled from this call on, and then gets no response.
  Task<std::optional<Message>> answer(Message request, Outbox& related);
  void receive(Message message);

  /// Cancels every request.
  void end();

 private:
  using Cancel = std::shared_ptr<Deadline>;

  Task<std::optional<Message>> respond(Message request, Outbox& related, Cancel cancel);

  SessionContextRef context_;
  std::unique_ptr<Server> server_;
  std::map<std::string, std::weak_ptr<Deadline>> requests_;
};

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
