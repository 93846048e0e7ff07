// Remembers what a new connection to the agent has to be told, so that the MCP client need not
// notice that there is one.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "agent/hosting/rpc.h"
#include "api/wire/mcp.h"

namespace mayfly::api::cli {

class Replay {
 public:
  /// Notes a message on its way to the agent.
  void note_sent(const hosting::Message& message);

  /// Notes one on its way back. False if it answers what was replayed, and is not the client's.
  bool note_received(const hosting::Message& message);

  /// The ids of the requests that will get no response over the connection that has ended.
  std::set<std::string> take_open_requests() { return std::exchange(open_, {}); }

  /// The handshake, the log level and the subscriptions, in that order.
  std::vector<hosting::Message> messages();

  bool has_called_a_tool() const { return has_called_a_tool_; }

 private:
  std::set<std::string> open_;
  /// By the method and, for a subscription, its URI. The names happen to sort as they are needed.
  std::map<std::string, hosting::Message> settings_;
  std::set<std::string> replayed_ids_;
  bool has_called_a_tool_ = false;
};

}  // namespace mayfly::api::cli
