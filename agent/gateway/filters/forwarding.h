// Turns a guest's plain HTTP requests into those that a proxy forwards (RFC 9112, section 3.2.2).
#pragma once

#include <string>
#include <string_view>

#include "agent/gateway/filters/http_watch.h"
#include "agent/gateway/filters/reply_mask.h"
#include "agent/net/address.h"

namespace mayfly::agent::traffic {

/// The proxy would go wherever it is told, so nothing reaches it but requests for the destination.
class Forwarder {
 public:
  /// `authorization` may be empty. If not, `mask` is set to hide it, since a proxy's error pages
  /// quote the request. Otherwise `mask` may be null.
  Forwarder(const gateway::Destination& destination, const std::string& authorization,
            ReplyMask* mask);

  /// `bytes` have passed the inspector.
  std::string pass(std::string_view bytes);

 private:
  HttpWatch requests_;
};

}  // namespace mayfly::agent::traffic
