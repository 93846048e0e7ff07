// A stranger's server that runs in a sandbox. It sees only ids and tokens of our choosing.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "agent/guest/call_io.h"
#include "agent/hosting/stderr_tail.h"
#include "agent/hosting/supplier.h"

namespace mayfly::api::mcp {

/// What running servers know of one client.
struct ClientState {
  /// A server's request that the client has yet to answer.
  struct Question {
    std::weak_ptr<Instance> asker;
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

class Instance : public std::enable_shared_from_this<Instance>, private agent::Input {
 public:
  /// The server is ended with the last copy of the result.
  static Task<std::shared_ptr<Instance>> start(std::shared_ptr<Supplier> supplier);

  Instance(const Supplier& supplier, Lease sandbox);

  const agent::Sandbox& sandbox() const { return *sandbox_; }
  bool has_ended() const { return ending_.has_value(); }

  /// For as long as the seat lasts, it gets what the server sends unasked.
  void add(const std::shared_ptr<ClientState>& seat);
  bool is_subscribed_to(const std::string& uri) const;

  /// Makes the handshake, once. Returns the server's response to it.
  Task<Message> greet(std::string params, const ClientState& seat, Outbox& related);

  /// Throws if the server ends, or stays silent for too long.
  Task<Message> ask(Message request, const ClientState& seat, Outbox& related);

  /// A notification, or a response to the server's own request.
  void tell(const Message& message);

 private:
  struct Pending {
    const ClientState* seat = nullptr;
    Outbox* related = nullptr;
    /// As the client knows them.
    std::string id;
    std::string token;
    std::string method;
    /// The one that a tasks/result waits for.
    std::string task;
    agent::Deadline silence;
    std::optional<Message> response;
    std::string failure;
  };

  /// A request's progress token stays valid for as long as the task that the request became.
  struct TaskToken {
    std::string task;
    std::string token;
  };

  static Task<> live(std::shared_ptr<Instance> self, agent::Services& services, agent::Caller owner,
                     std::string command);
  Task<> until_stopped();
  Task<std::optional<protocol::guest::Message>> next_file_part() override;
  Task<protocol::guest::Message> next_input() override;

  Task<> take_event(std::string tenant, agent::Event event);
  Task<> take_line(const std::string& tenant, const std::optional<std::string>& line);
  void take_log_line(std::string_view line);
  void take_unreadable(const std::optional<Message>& envelope, std::string_view fault);
  bool keeps_pace();
  void take_response(std::uint64_t number, Message response);
  void take_request(Message request);
  void take_notification(Message notification);
  void take_progress(Message notification);
  void spread(Message notification);

  std::vector<std::shared_ptr<ClientState>> seats() const;
  Pending* find_pending(std::string_view id);
  Outbox& way_to(const ClientState& seat, std::string_view task);
  bool awaits_an_answer(const ClientState& seat) const;
  void show_denials();
  void show_notice(std::string_view what);
  void report_fault(std::string_view what);
  std::string explain(std::string_view what) const;
  void fail_request(Pending& pending, std::string_view what) const;
  void end(std::string_view what);

  Lease sandbox_;
  Isolation isolation_;
  bool is_lasting_;
  std::chrono::milliseconds usual_timeout_;
  /// Longer until the first response, if the server has yet to load.
  std::chrono::milliseconds timeout_;
  agent::gateway::Denials::Collector denials_;
  std::size_t denials_shown_ = 0;

  std::vector<std::weak_ptr<ClientState>> seats_;
  std::map<std::uint64_t, Pending> pending_;
  /// By the token that the server was given.
  std::map<std::uint64_t, TaskToken> task_tokens_;
  std::uint64_t last_id_ = 0;
  std::optional<Message> greeting_;
  agent::AsyncMutex greeters_;

  Outbox input_;
  Lines lines_;
  agent::RateLimiter limiter_{std::chrono::seconds(5)};
  agent::RateLimiter log_pace_{std::chrono::seconds(5)};
  agent::RateLimiter report_pace_{std::chrono::seconds(10)};
  StderrTail words_;
  std::optional<std::string> ending_;
  agent::Deadline stop_;
};

}  // namespace mayfly::api::mcp
