// Finds what a person means by the start of an id.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "agent/sandbox/short_ids.h"

namespace mayfly::api::cli {

using agent::abbreviates;
using agent::short_id;

class Client;

/// Objects whose ids are a prefix and then hex digits.
struct Collection {
  std::string_view path;
  std::string_view prefix;
  std::string_view noun;
  std::string_view listed_by;

  /// Whether `text` is a whole id, in its proper spelling.
  bool is_id(std::string_view text) const;
  std::string path_of(std::string_view id) const;
};

inline constexpr Collection kSandboxes{"/v1/sandboxes", "sb-", "sandbox", "mayfly ls"};
inline constexpr Collection kSnapshots{"/v1/snapshots", "snap-", "snapshot", "mayfly snapshot ls"};
inline constexpr Collection kKeys{"/v1/keys", "key-", "key", "mayfly key ls"};

/// The one id that `text` abbreviates. A whole id is taken on trust, without a request.
std::string find_id(Client& client, std::string_view text, std::initializer_list<Collection> among);

/// The path in the API of the sandbox whose id `text` abbreviates.
std::string find_sandbox(Client& client, std::string_view text);

/// The path, with a --tenant as its query.
std::string for_tenant(std::string_view path, const std::optional<std::string>& tenant);

}  // namespace mayfly::api::cli
