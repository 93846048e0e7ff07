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
  class Reply {
   public:
    /// The latest. It is not an error.
    const base::Value& message() const { return message_.value(); }
    /// Reads the next. False if there is none, or if the member reports an error in its place.
    Task<bool> advance();

   private:
    friend class EtcdGateway;
    Reply(std::unique_ptr<HttpClient::Exchange> exchange, std::size_t member)
        : exchange_(std::move(exchange)), member_(member) {}

    void interpret(std::string_view line);

    std::unique_ptr<HttpClient::Exchange> exchange_;
    std::size_t member_;
    std::string unread_;
    std::optional<base::Value> message_;
    /// Without a message: why, and gRPC's number for that, which is zero if etcd gave none.
    std::string refusal_;
    std::uint32_t code_ = 0;
  };

  /// Returns with the first message. Several members may get the request, and may act on it late.
  Task<std::unique_ptr<Reply>> open(const char* route, std::string body);
  Task<base::Value> call(const char* route, std::string body);

  /// Ends once its member has failed to answer some other request.
  Task<> until_passed_over(const Reply& reply) {
    return failover_.until_passed_over(reply.member_);
  }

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
