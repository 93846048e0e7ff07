// Passes a client's request on to another server: a guest's, or that of another host of the fleet.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "api/server/request.h"

namespace mayfly::api {

using IsKey = std::function<bool(std::string_view)>;

/// Whether a header holds a word that `is_key` accepts. `name` is in lower case.
bool holds_key(std::string_view name, std::string_view value, const IsKey& is_key);

/// Returns the items of every field of that name, in lower case.
std::multiset<std::string> items_of(const Head& head, std::string_view wanted);

/// No other upgrade is passed on: in HTTP/2, later requests would reach the server unread.
bool asks_for_websocket(const Head& request);

/// Writes to a server that may answer without reading everything. The rest is then dropped, so
/// that the server's answer still passes and a client that leaves is still noticed.
class UpstreamWriter {
 public:
  explicit UpstreamWriter(agent::Stream& server) : server_(server) {}

  Task<> send(std::string_view bytes);

 private:
  agent::Stream& server_;
  bool is_reading_ = true;
};

/// Sends `head`, and then the request's body, framed as it came. Ends when the client leaves.
Task<> pass_request(Exchange& exchange, std::string head, agent::Stream& server);

/// A request is forwarded at most once, and only if all of it can still be sent.
bool can_forward(const Request& request);

/// Has another host answer. Bytes pass as they come, in both directions.
Task<> forward(Request& request, const agent::ServedElsewhere& peer);

}  // namespace mayfly::api
