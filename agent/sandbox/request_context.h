// What a front door tells the service about a request, whichever protocol it came in.
#pragma once

#include <functional>
#include <string>

#include "agent/net/stream.h"
#include "agent/store/caller.h"
#include "base/error.h"

namespace mayfly::agent {

/// The header in which one host of a fleet vouches for a request that it forwards to another.
inline constexpr const char* kPeerField = "mayfly-peer";

struct RequestContext {
  /// When the operator names what another tenant owns, the service changes the tenant here. What
  /// the request then makes is that tenant's.
  Caller caller;

  /// Vouchers are signed over these two, and the operator's access is recorded with them.
  std::string method;
  std::string target;

  /// The host that the client asked for, if any.
  std::string wanted_host;
  /// The value of kPeerField, if any.
  std::string voucher;
  /// Whether this host has been chosen already, so that a fleet does not choose again.
  bool is_placed = false;
};

/// The service throws this, before it has changed anything, if another host must serve the request.
/// The server then forwards the request as it came. Where it cannot, this is a kBusy like others.
struct ServedElsewhere : base::Error {
  ServedElsewhere()
      : Error(base::ErrorKind::kBusy, "what the request names is changing hosts. Try again") {}

  std::string host_name;
  std::function<Task<Stream>()> dial;
  /// The value for kPeerField.
  std::string voucher;
};

}  // namespace mayfly::agent
