// mayfly's own MCP server: run_code and the other built-in tools.
#pragma once

#include <memory>

#include "agent/hosting/session.h"
#include "api/mcp/tool_result.h"
#include "api/wire/run_request.h"

namespace mayfly::api::mcp {

std::unique_ptr<Server> make_built_in_server(SessionContextRef context, FileLinks& links);

/// The result of tools/list.
std::string list_built_in_tools(SessionContext& context);

/// For read_file, write_file or list_files.
struct FileRequest {
  std::string path;
  std::string content;
  std::uint64_t offset = 0;
  std::uint64_t length = kMaxResultBytes;
};

/// Both throw kInvalid, naming the argument.
RunRequest read_run_arguments(std::string_view tool, const base::Value& arguments, const Spec& spec,
                              const agent::Limits& limits);
FileRequest read_file_arguments(std::string_view tool, const base::Value& arguments);

}  // namespace mayfly::api::mcp
