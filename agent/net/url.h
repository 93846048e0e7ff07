// The URLs of servers, and percent-coding.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "agent/net/address.h"

namespace mayfly::agent {

struct ServerUrl {
  bool is_https = false;
  Destination server;
  /// Empty, or with a slash at its start and none at its end. Its escapes are kept.
  std::string path;

  /// Returns nothing unless `text` is an http or https URL with no user, query or fragment.
  static std::optional<ServerUrl> try_parse(std::string_view text);

  /// Also requires a path that needs no escapes. Throws kInvalid, naming `what`.
  static ServerUrl parse(std::string_view text, std::string_view what);

  /// As a Host header has it.
  std::string authority() const;
  std::string text() const;

  bool operator==(const ServerUrl&) const = default;
};

/// A URL as a request needs it.
struct RequestUrl {
  /// Its path is empty.
  ServerUrl origin;
  /// The path and the query, as they were spelled.
  std::string target;

  /// Throws kInvalid, naming `what`.
  static RequestUrl parse(std::string_view text, std::string_view what);
};

/// Escapes every byte but letters, digits and "-._~", for one part of a path or a query.
std::string url_encoded(std::string_view text);

/// Returns nothing if an escape is malformed. In a query, a plus sign stands for a space.
std::optional<std::string> url_decoded(std::string_view text, bool plus_is_space = false);

}  // namespace mayfly::agent
