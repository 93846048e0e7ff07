// The command line's end of an MCP session with the agent. It also does the jobs that need
// the user's files.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "agent/async/worker.h"
#include "agent/hosting/frames.h"
#include "api/cli/client.h"
#include "api/cli/mcp/mirror.h"
#include "api/cli/mcp/options.h"
#include "api/wire/clipped_output.h"
#include "base/random.h"

namespace mayfly::api::cli {

class McpConnection {
 public:
  explicit McpConnection(McpPlan plan);

  /// Starts a new stream for the same session, once the last one has ended.
  void reconnect(bool has_called_before);

  /// Whether the agent has accepted the session, over any stream.
  bool was_accepted() const { return was_accepted_; }

  /// Any thread may call this.
  void send(hosting::Frame type, std::string_view payload = {});

  /// Nothing once the agent has ended the session. What is meant for a person goes to stderr.
  std::optional<std::string> next_message();

  /// A request of our own, for a command that is the client itself. Returns the result, or nothing
  /// if the server has no such method.
  std::optional<std::string> ask(const std::string& method, const std::string& params);
  /// Makes the handshake in the same way.
  std::string initialize();

  /// The destinations so far.
  const std::set<std::string>& denied() const { return denied_; }

 private:
  void start_stream(const std::string& spec, bool has_called_before);
  void take(protocol::Frame frame);
  void report_file_job(const base::Value& job, std::uint64_t stream);
  std::string do_file_job(const std::string& job, const std::string& sandbox);

  McpPlan plan_;
  Client client_;
  std::string secret_ = base::random_hex(16);
  bool was_accepted_ = false;
  std::recursive_mutex sending_;
  /// Counts the streams, since each numbers its file jobs anew.
  std::uint64_t stream_ = 0;
  protocol::FrameReader frames_;
  std::set<std::string> denied_;
  WholeCharacters stderr_;

  /// By sandbox. Only the worker uses them.
  std::map<std::string, std::vector<Mirror>> mirrors_;
  agent::Worker file_jobs_;
};

}  // namespace mayfly::api::cli
