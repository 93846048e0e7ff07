// Turns what people type into what the API takes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/sandbox/fields.h"

namespace mayfly::api::cli {

using agent::shell_line;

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

}  // namespace mayfly::api::cli
