// Remembers what a new connection to the agent has to be told, so that the MCP client need not
// notice that there is one.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "agent/hosting/rpc.h"
#include "api/wire/mcp.h"
#include "base/random.h"

namespace mayfly::api::cli {

class Replay {
 public:
  using Message = hosting::Message;

  /// Notes a message on its way to the agent.
  void note_sent(const Message& message) {
    const std::string& method = message.method;
    if (message.kind == Message::Kind::kRequest) {
      open_.insert(message.id);
    }
    has_called_a_tool_ |= method == "tools/call";
    if (method == "notifications/cancelled") {
      open_.erase(std::string(hosting::text_at(message.body, {"requestId"})));
    } else if (method == "resources/unsubscribe") {
      settings_.erase("resources/subscribe" + hosting::string_at(message.body, {"uri"}));
    } else if ((method == "initialize" || method == "logging/setLevel" ||
                method == "resources/subscribe") &&
               settings_.size() < kMaxMessages && message.body.size() <= kMaxMessageBytes) {
      Message& kept = settings_[method + hosting::string_at(message.body, {"uri"})] = message;
      kept.body = hosting::with_text_at(kept.body, {"_meta", "progressToken"}, "");
    }
  }

  /// Notes one on its way back. False if it answers what was replayed, and is not the client's.
  bool note_received(const Message& message) {
    if (message.kind != Message::Kind::kResult && message.kind != Message::Kind::kError) {
      return true;
    }
    open_.erase(message.id);
    return replayed_ids_.erase(message.id) == 0;
  }

  /// The ids of the requests that will get no response over the connection that has ended.
  std::set<std::string> take_open_requests() { return std::exchange(open_, {}); }

  /// The handshake, the log level and the subscriptions, in that order.
  std::vector<Message> messages() {
    replayed_ids_.clear();
    std::vector<Message> messages;
    for (const auto& [name, message] : settings_) {
      if (messages.emplace_back(message).kind == Message::Kind::kRequest) {
        messages.back().id = hosting::json_string(base::random_hex(16));
        replayed_ids_.insert(messages.back().id);
      }
    }
    return messages;
  }

  bool has_called_a_tool() const { return has_called_a_tool_; }

 private:
  /// Beyond these, a wrapped server refuses them anyway.
  static constexpr std::size_t kMaxMessages = 1026;
  static constexpr std::size_t kMaxMessageBytes = 64 * base::kKiB;

  std::set<std::string> open_;
  /// By the method and, for a subscription, its URI. The names happen to sort as they are needed.
  std::map<std::string, Message> settings_;
  std::set<std::string> replayed_ids_;
  bool has_called_a_tool_ = false;
};

}  // namespace mayfly::api::cli
