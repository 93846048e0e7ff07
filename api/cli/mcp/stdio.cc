// mayfly mcp and mayfly mcp wrap: MCP's stdio transport, carried to the agent.
//
// A signal simply ends the process. The agent then sees the connection close, and ends its VMs.

#include <poll.h>
#include <unistd.h>

#include <array>
#include <future>
#include <thread>

#include "api/cli/mcp/link.h"
#include "api/cli/mcp/saving.h"
#include "api/cli/out_folder.h"
#include "api/cli/status_line.h"
#include "api/mcp/greeting.h"
#include "base/file.h"

namespace mayfly::api::cli {
namespace {

class Bridge {
 public:
  explicit Bridge(const McpOptions& options) : is_our_own_(options.command.empty()) {
    if (options.out) {
      out_ = absolute(agent::expand_home(*options.out));
      OutFolder(*out_).finish();
    }
  }

  void run(McpPlan plan) {
    // The client is read and answered while the agent starts.
    std::thread(&Bridge::read_stdin, this).detach();
    link_.emplace(std::move(plan));
    connected_.set_value();
    while (auto message = link_->next_message()) {
      print_message(out_ ? with_files_saved(*message) : *std::move(message));
    }
  }

 private:
  void read_stdin() {
    mcp::Lines lines;
    const mcp::Lines::Take take = std::bind_front(&Bridge::take_line, this);
    std::array<char, protocol::kChunkSize> buffer;
    try {
      for (std::string_view bytes;
           !(bytes = base::read_some(STDIN_FILENO, buffer, "stdin")).empty();) {
        lines.feed(bytes, take);
      }
      lines.feed("\n", take);
    } catch (const base::Error& error) {
      show_message(error.what());
    }
    send(mcp::Frame::kEnd);
    // Open requests are still answered, unless nobody is left to read that.
    pollfd output{.fd = STDOUT_FILENO};
    if (base::retry_interrupted([&] { return ::poll(&output, 1, -1); }) > 0) {
      std::_Exit(0);
    }
  }

  void take_line(std::optional<std::string_view> line) {
    mcp::Message message;
    try {
      if (!line) {
        throw mcp::RpcError(
            mcp::Code::kInvalidRequest,
            fmt::format("a message can have {} MiB", mcp::kMaxMessageBytes / base::kMiB));
      }
      message = mcp::parse_message(*line);
      const bool is_request = message.kind == mcp::Message::Kind::kRequest;
      if (const auto greeting = is_our_own_ && is_request ? greet(message) : std::nullopt) {
        print_message(greeting->text());
        if (message.method == "initialize") {
          send(mcp::Frame::kMessage, mcp::notification_of(message.method, message.body).text());
        }
        return;
      }
      send(mcp::Frame::kMessage, *line);
    } catch (const mcp::RpcError& error) {
      print_message(error_of(message.id, error).text());
    }
  }

  void send(mcp::Frame type, std::string_view payload = {}) {
    is_connected_.wait();
    link_->send(type, payload);
  }

  std::string with_files_saved(const std::string& text) const {
    try {
      mcp::Message message = mcp::parse_message(text);
      if (message.kind == mcp::Message::Kind::kResult) {
        message.body = save_files(message.body, *out_, is_our_own_);
      }
      return message.text();
    } catch (const std::exception& error) {
      show_message(error.what());
      return text;
    }
  }

  void print_message(const std::string& text) {
    const std::scoped_lock lock(printing_);
    base::write_all(STDOUT_FILENO, text + "\n", "stdout");
  }

  bool is_our_own_;
  std::optional<agent::Path> out_;
  std::optional<McpLink> link_;
  std::promise<void> connected_;
  std::future<void> is_connected_ = connected_.get_future();
  std::mutex printing_;
};

}  // namespace

int serve_mcp(const McpOptions& options) {
  McpPlan plan(options);
  // Never freed: its thread may wait for stdin until the process ends.
  static auto* bridge = new Bridge(options);
  bridge->run(std::move(plan));
  return 0;
}

}  // namespace mayfly::api::cli
