// What to start for a Run: the source as a file, the arguments and the environment.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "protocol/guest.h"

namespace mayfly::rootfs {

struct Command {
  std::vector<std::string> arguments;
  /// Each is NAME=value.
  std::vector<std::string> environment;
};

/// The folders in which mayfly-guest looks for a program, whatever PATH the code is given.
inline constexpr std::string_view kSearchPath =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The small fixed environment, with `extra` on top.
std::vector<std::string> environment_with(const std::map<std::string, std::string>& extra);

/// Undoes what an editor added and the language would trip over: a byte order mark, or CRLF.
std::string clean_source(protocol::guest::Language language, std::string source);

/// Where the source goes. It never takes the place of a file in the working folder.
std::string source_path(const protocol::guest::Run& run);

/// As one would type it: `python3 main.py ARGS`.
Command command_for(const protocol::guest::Run& run, const std::string& source_path);

}  // namespace mayfly::rootfs
