// A sandbox in which the built-in tools work, for a session or for one call with shared folders.
#pragma once

#include <memory>

#include "agent/hosting/session_context.h"
#include "api/mcp/tool_result.h"
#include "api/wire/run_request.h"

namespace mayfly::api::mcp {

class ToolSandbox {
 public:
  static Task<std::shared_ptr<ToolSandbox>> open(SessionContextRef context);

  bool has_ended() const;

  Task<> run(const RunRequest& request, ToolResult& result);

  /// Returns the result: a part of a text, or else the whole file as an image or a link.
  Task<std::string> read_file(std::string path, std::uint64_t offset, std::size_t length,
                              std::string note, ToolResult& result);

  /// Both return what to tell the model.
  Task<std::string> write_file(std::string path, std::string_view content);
  Task<std::string> list_files(std::string path);

 private:
  Task<> run_python(const agent::Call& call, ToolResult& result);
  Task<> open_interpreter();
  Task<> put(std::string path, std::string_view content);

  SessionContextRef context_;
  SandboxLease sandbox_;
  /// Keeps the sandbox from expiring.
  std::shared_ptr<void> use_;

  /// Empty until the first cell, and after the interpreter has died.
  std::string interpreter_;
  agent::AsyncMutex cells_;
};

}  // namespace mayfly::api::mcp
