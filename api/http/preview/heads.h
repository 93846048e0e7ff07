// What becomes of a request's head on its way to a guest, and of the reply's fields on theirs back.
// Both are written anew from what was parsed, so the two ends cannot disagree on where a message
// ends.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "api/server/relay.h"

namespace mayfly::api::http::preview {

/// How a request came, and where it goes.
struct Way {
  std::uint16_t port = 0;
  /// The proxy route's part of the path. Empty for a preview, which has an origin of its own.
  std::string prefix;
  /// Each is empty if it is not known.
  std::string scheme;
  std::string client_address;
  /// Whether the client is a browser that has other programs' cookies under this host name.
  bool shares_cookies = false;
};

/// Whole, with its blank line. Throws kInvalid for a request that cannot be passed on.
std::string head_for_guest(const Head& request, const Way& way, const IsKey& is_key);

/// Without those that frame the body or concern the connection.
std::string fields_for_client(const Head& reply, const Way& way);

/// Whether its body has no transfer coding, or only the chunked one.
bool has_plain_coding(const Head& head);

}  // namespace mayfly::api::http::preview
