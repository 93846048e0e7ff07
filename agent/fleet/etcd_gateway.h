// Requests to the JSON gateway of whichever etcd member answers, as the configured user.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/config/fleet_config.h"
#include "agent/fleet/failover.h"
#include "agent/net/http_client.h"
#include "base/json.h"

namespace mayfly::agent::fleet {

/// Every failure is kBusy, unless a request is too large.
class EtcdGateway {
 public:
  EtcdGateway(std::vector<ServerUrl> members, EtcdLogin login, HttpClient& client);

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
  Failover failover_;
  std::string token_;
  AsyncMutex logging_in_;
};

}  // namespace mayfly::agent::fleet
