// One process of a hosted server, and the routing of messages between it and its clients. Request
// ids and progress tokens are replaced on the way, so that those of two clients cannot collide.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "agent/hosting/process_streams.h"
#include "agent/hosting/session_context.h"

namespace mayfly::agent::hosting {

class ServerProcess;

/// What running servers know of one client.
struct ClientState {
  /// A server's request that the client has yet to answer.
  struct Question {
    std::weak_ptr<ServerProcess> asker;
    std::string id;
  };

  std::shared_ptr<Client> client;
  /// By the id that the client was given.
  std::map<std::string, Question> questions;
  std::uint64_t last_question = 0;
  /// The URIs of resources, where clients share the server.
  std::set<std::string> subscriptions;
  /// The tools and prompts that have matched their pins since the lists last changed, and those
  /// that the user has been told are withheld.
  std::set<std::string> checked;
  std::set<std::string> withheld;
  std::uint64_t list_changes = 0;

  void forget_checks() {
    checked.clear();
    ++list_changes;
  }
};

class ServerProcess : public std::enable_shared_from_this<ServerProcess> {
 public:
  /// The server is ended with the last copy of the result.
  static Task<std::shared_ptr<ServerProcess>> start(SessionContextRef context);

  ServerProcess(const SessionContext& context, SandboxLease sandbox);

  const SandboxHandle& sandbox() const { return *sandbox_; }
  bool has_ended() const { return ending_.has_value(); }

  /// The client gets what the server sends unasked, for as long as its state lasts.
  void add(const std::shared_ptr<ClientState>& state);
  bool is_subscribed_to(const std::string& uri) const;

  /// Makes the handshake, once. Returns the server's response to it.
  Task<Message> initialize(std::string params, const ClientState& state, Outbox& related);

  /// Throws if the server ends, or stays silent for too long.
  Task<Message> ask(Message request, const ClientState& state, Outbox& related);

  /// Sends a notification, or a response to the server's own request. False if it reads no more.
  bool send(const Message& message) {
    return stdin_.queue.offer(Frame::kMessage, message.text() + "\n");
  }

 private:
  struct Pending {
    const ClientState* state = nullptr;
    Outbox* related = nullptr;
    /// As the client knows them.
    std::string id;
    std::string token;
    std::string method;
    /// The one that a tasks/result waits for.
    std::string task;
    Deadline silence;
    std::optional<Message> response;
    std::string failure;
  };

  /// A request's progress token stays valid for as long as the task that the request became.
  struct TaskToken {
    std::string task;
    std::string token;
  };

  static Task<> run(std::shared_ptr<ServerProcess> self, std::string command);
  Task<> until_stopped();

  Task<> take_event(Event event);
  Task<> take_line(const std::optional<std::string>& line);
  void take_log_line(std::string_view line);
  void take_unreadable(const std::optional<Message>& envelope, std::string_view fault);
  bool admit_line();
  void take_response(std::uint64_t number, Message response);
  void take_request(Message request);
  void take_notification(Message notification);
  void take_progress(Message notification);
  void broadcast(Message notification);

  std::vector<std::shared_ptr<ClientState>> clients() const;
  Pending* find_pending(std::string_view id);
  Outbox& outbox_for(const ClientState& state, std::string_view task);
  void show_denials();
  void show_notice(std::string_view what);
  void report_fault(std::string_view what);
  std::string explain(std::string_view what) const;
  void fail_request(Pending& pending, std::string_view what) const;
  void end(std::string_view what);

  SandboxLease sandbox_;
  Isolation isolation_;
  bool is_lasting_;
  std::chrono::milliseconds usual_timeout_;
  /// Longer until the first response, if the server has yet to load.
  std::chrono::milliseconds timeout_;
  gateway::Denials::Collector denials_;
  std::size_t denials_shown_ = 0;

  std::vector<std::weak_ptr<ClientState>> clients_;
  std::map<std::uint64_t, Pending> pending_;
  /// By the token that the server was given.
  std::map<std::uint64_t, TaskToken> task_tokens_;
  std::uint64_t last_id_ = 0;
  std::optional<Message> handshake_;
  AsyncMutex handshake_mutex_;

  StdinPipe stdin_;
  LineSplitter lines_;
  /// The time for the two limits below, which stands still while output is being handled. An agent
  /// that is too busy to keep up with a flood would otherwise never see one.
  Clock::time_point listened_;
  Clock::time_point listening_since_ = Clock::now();
  RateLimiter limiter_{std::chrono::seconds(5)};
  RateLimiter log_limiter_{std::chrono::seconds(5)};
  RateLimiter report_limiter_{std::chrono::seconds(10)};
  StderrTail stderr_;
  std::optional<std::string> ending_;
  Deadline stop_;
};

}  // namespace mayfly::agent::hosting
