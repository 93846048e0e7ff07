// The client's side of TLS, behind a plain socket, so that nothing else needs to know of it.
#pragma once

#include <optional>
#include <string>

#include "base/fd.h"

namespace mayfly::api::cli {

/// Both are PEM files. With neither, the system's authorities are trusted.
struct Trust {
  /// The only authorities that are trusted.
  std::optional<std::string> ca_file;
  /// The server must hold exactly this certificate, whatever its names and issuer.
  std::optional<std::string> certificate;
};

/// Shakes hands, and throws unless the server is `host`. Returns a socket whose bytes a thread
/// carries to and from the server, until either closes.
base::Fd start_tls(base::Fd socket, const std::string& host, const Trust& trust);

}  // namespace mayfly::api::cli
