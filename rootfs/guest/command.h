// What to start for a Run or an Exec: the source as a file, the arguments and the environment.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "protocol/guest.h"
#include "rootfs/guest/boot.h"
#include "rootfs/guest/defaults.h"

namespace mayfly::rootfs {

/// Where a program finds its channel or its script: the last that needs no larger table.
inline constexpr int kChannelFd = 63;

struct Command {
  std::vector<std::string> arguments;
  /// Each is NAME=value.
  std::vector<std::string> environment;
  std::string folder = workspace();
  std::optional<protocol::guest::Resize> terminal;
  bool has_channel = false;
  /// For what is too long to be an argument. It needs no room on any disk.
  std::string script;
};

inline constexpr std::string_view kSearchPath =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Looks in the image's PATH and then in kSearchPath, whatever PATH the code is given.
std::optional<std::string> find_program(const std::string& name);

/// The default variables, with `extra` on top.
std::vector<std::string> environment_with(const std::map<std::string, std::string>& extra);

/// Undoes what an editor added and the language would trip over: a byte order mark, or CRLF.
std::string clean_source(protocol::guest::Language language, std::string source);

/// Where the source goes. It never takes the place of a file in the working folder.
std::string source_path(const protocol::guest::Run& run);

/// As one would type it: `python3 main.py ARGS`.
Command command_for(const protocol::guest::Run& run, const std::string& source_path);

/// `bash -c COMMAND`, or the nearest that the image and the command's size allow.
Command command_for(protocol::guest::Exec exec);

}  // namespace mayfly::rootfs
