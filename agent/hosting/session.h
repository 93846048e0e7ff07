// One client's requests to one server: they run side by side, and each can be cancelled.
#pragma once

#include <map>
#include <memory>
#include <optional>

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

}  // namespace mayfly::agent::hosting
