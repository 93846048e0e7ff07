// Rewrites a request's head for a guest's server, and the reply's fields for the client. Both are
// written anew from what was parsed, so the two ends cannot disagree on where a message ends.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "api/server/forward.h"

namespace mayfly::api::http::preview {

/// How a request came, and where it goes.
struct RelayContext {
  std::uint16_t port = 0;
  /// The proxy route's part of the path. Empty for a preview, which has an origin of its own.
  std::string prefix;
  /// Each is empty if it is not known.
  std::string scheme;
  std::string client_address;
  /// Whether the client is a browser that has other programs' cookies under this host name.
  bool shares_cookies = false;
};

/// Returns the head with its blank line. Throws kInvalid for a request that cannot be passed on.
std::string head_for_guest(const Head& request, const RelayContext& context, const IsKey& is_key);

/// Leaves out the fields that frame the body or concern the connection.
std::string fields_for_client(const Head& reply, const RelayContext& context);

/// Whether its body has no transfer coding, or only the chunked one.
bool has_plain_coding(const Head& head);

}  // namespace mayfly::api::http::preview
