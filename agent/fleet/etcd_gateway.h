// Requests to the JSON gateway of whichever etcd member answers, as the configured user.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/async/task.h"
#include "agent/config/fleet_config.h"
#include "agent/net/http_client.h"
#include "base/json.h"

namespace mayfly::agent::fleet {

/// Sends a request to one of several equal servers, and to the next if that one is slow to answer.
class Failover {
 public:
  /// How long a server has to itself before the next is asked too. It doubles with each round.
  static constexpr std::chrono::milliseconds kHeadStart{500};
  static constexpr std::chrono::seconds kLimit{10};

  explicit Failover(std::size_t servers) : servers_(servers) {}

  /// Returns whether it has the answer. After false the server may be asked again, and after a
  /// base::Error it is not. Several may run at once, so the request must be safe to repeat.
  using Attempt = std::function<Task<bool>(std::size_t server)>;

  /// Ends with the first attempt that has the answer, and cancels the others. Returns its server,
  /// which is the first to be asked from then on. Throws kBusy if there is none.
  Task<std::size_t> run(const Attempt& attempt);

  /// Returns once another server has answered a request in this one's place.
  Task<> until_passed_over(std::size_t server);

 private:
  std::size_t servers_;
  std::size_t preferred_ = 0;
  Signal moved_;
};

/// Every failure is kBusy, unless a request is too large.
class EtcdGateway {
 public:
  EtcdGateway(std::vector<ServerUrl> members, EtcdLogin login, HttpClient& client)
      : members_(std::move(members)), login_(std::move(login)), client_(client) {}

  /// A reply, which is a series of messages for a watch, and one message otherwise.
  struct Reply {
    /// Reads the next message. False if there is none, or if the member sends an error instead.
    Task<bool> advance();
    void interpret(std::string_view line);

    std::unique_ptr<HttpClient::Exchange> exchange;
    std::size_t member = 0;
    std::string unread;
    /// The latest, unless that was an error.
    std::optional<base::Value> message;
    /// Without a message: why, and gRPC's number for that, which is zero if etcd gave none.
    std::string refusal;
    std::uint32_t code = 0;
  };

  /// Returns with the first message. Several members may get the request, and may act on it late.
  Task<std::unique_ptr<Reply>> open(const char* route, std::string body);
  Task<base::Value> call(const char* route, std::string body);

  /// Ends once its member has failed to answer some other request.
  Task<> until_passed_over(const Reply& reply) { return failover_.until_passed_over(reply.member); }

 private:
  Task<std::unique_ptr<Reply>> ask_any(HttpRequest request);
  Task<bool> ask(const HttpRequest& request, std::unique_ptr<Reply>& answer, std::string& excuse,
                 std::size_t member);
  Task<> log_in(std::string refused_token);

  std::vector<ServerUrl> members_;
  EtcdLogin login_;
  HttpClient& client_;
  Failover failover_{members_.size()};
  std::string token_;
  AsyncMutex logging_in_;
};

}  // namespace mayfly::agent::fleet
