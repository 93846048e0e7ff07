// Turns what people type into what the API takes: pairs, times, sizes, paths and the starts of ids.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/sandbox/fields.h"
#include "agent/sandbox/short_ids.h"
#include "api/cli/client.h"

namespace mayfly::api::cli {

using agent::abbreviates;
using agent::shell_line;
using agent::short_id;

// `flag` is for errors.

/// Each entry is NAME=VALUE. The last of a name wins.
std::map<std::string, std::string> read_pairs(const std::vector<std::string>& entries,
                                              std::string_view flag);

/// Each entry is NAME=VALUE, or the NAME of one of our own variables, which keeps its value out of
/// the list of processes.
std::map<std::string, std::string> read_variables(std::vector<std::string> entries);

/// "90", "90s", "10m", "1h30m" or "7d".
std::uint64_t read_seconds(std::string_view text, std::string_view flag);

/// "512M", "1.5GiB" or "2g", in MiB and rounded up. A bare number is MiB.
std::uint64_t read_mebibytes(std::string_view text, std::string_view flag);

/// Gives a request that member if its flag was given.
template <typename Json, typename Value>
void set_if_given(Json& request, const char* key, const std::optional<Value>& flag) {
  if (flag) {
    request[key] = *flag;
  }
}

/// Refuses infinity and NaN, which JSON would carry as null.
double checked_timeout(double seconds);

/// One side of `mayfly cp`.
struct CopyPath {
  std::optional<std::string> sandbox;
  std::string path;
};

/// ID:PATH, or a local path. As with Docker, one with a colon needs a slash before that.
CopyPath read_copy_path(std::string_view text);

/// Objects whose ids are a prefix and then hex digits.
struct Collection {
  std::string_view path;
  std::string_view prefix;
  std::string_view noun;
  std::string_view listed_by;

  /// Whether `text` is a whole id, in its proper spelling.
  bool is_id(std::string_view text) const;
  std::string path_of(std::string_view id) const {
    return std::string(path) + "/" + url_encoded(id);
  }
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
