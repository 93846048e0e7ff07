// What the agent's MCP routes and `mayfly mcp` agree on about the results of the built-in tools.
#pragma once

#include <cstddef>
#include <string_view>

namespace mayfly::agent::hosting {}

namespace mayfly::api {

/// JSON-RPC and the frames of the stream are declared there.
namespace hosting = agent::hosting;

/// The links to a result's files start with this.
inline constexpr std::string_view kLinksPath = "/mcp-files";

/// In a result's "_meta": {exit_code, timed_out, cut_short, files_url}, for programs.
inline constexpr std::string_view kOutcomeKey = "mayfly/outcome";

/// The size of the JSON once a client has written all but ASCII as escapes, as Python does.
inline std::size_t escaped_size(std::string_view json) {
  std::size_t size = 0;
  for (const unsigned char byte : json) {
    // A separator may gain a space, and a character beyond the first plane takes two escapes.
    size += byte >= 0xf0                   ? 12
            : byte >= 0xc0 || byte == 0x7f ? 6
            : byte >= 0x80                 ? 0
            : byte == ',' || byte == ':'   ? 2
                                           : 1;
  }
  return size;
}

}  // namespace mayfly::api
