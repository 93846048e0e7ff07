// mayfly mcp and mayfly mcp wrap: MCP's stdio transport, carried to the agent.
//
// A signal simply ends the process. The agent then sees the connection close, and ends or pauses
// its VMs. If it is the agent that goes away, the client's next request makes a new connection.

#include <poll.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <future>
#include <thread>

#include "api/cli/mcp/connection.h"
#include "api/cli/mcp/replay.h"
#include "api/cli/out_folder.h"
#include "api/cli/output.h"
#include "base/file.h"

namespace mayfly::api::cli {
namespace {

class StdioRelay {
 public:
  explicit StdioRelay(const McpOptions& options) : is_built_in_(options.command.empty()) {
    if (options.out) {
      out_ = absolute(agent::expand_home(*options.out));
      OutFolder(*out_).finish();
    }
  }

  void run(McpPlan plan) {
    // The client is read and answered while the agent starts.
    std::thread(&StdioRelay::read_stdin, this).detach();
    connection_.emplace(std::move(plan));
    connected_.set_value();
    while (true) {
      const base::Error cause = relay_to_stdout();
      std::unique_lock lock(state_);
      is_cut_off_ = true;
      for (const std::string& id : replay_.take_open_requests()) {
        print_message(hosting::error_of(id, cause).text());
      }
      changed_.wait(lock, [&] { return !is_cut_off_ || has_input_ended_; });
      if (is_cut_off_) {
        return;
      }
    }
  }

 private:
  /// Returns why the stream has ended.
  base::Error relay_to_stdout() {
    while (true) {
      std::optional<std::string> text;
      try {
        text = connection_->next_message();
      } catch (const base::Error& error) {
        if (!connection_->was_accepted()) {
          throw;
        }
        show_message(error.what());
        return {error.kind(), fmt::format("{}. The request may have taken effect", error.what())};
      }
      if (!text) {
        return {base::ErrorKind::kSystem, "the agent ended the session before it had answered"};
      }
      const auto envelope = hosting::envelope_in(*text);
      std::unique_lock lock(state_);
      const bool is_the_clients = !envelope || replay_.note_received(*envelope);
      lock.unlock();
      if (is_the_clients) {
        print_message(out_ ? with_files_saved(*text) : *text);
      }
    }
  }

  void read_stdin() {
    const hosting::LineSplitter::Take take = std::bind_front(&StdioRelay::take_line, this);
    std::array<char, protocol::kChunkSize> buffer;
    try {
      for (std::string_view bytes;
           !(bytes = base::read_some(STDIN_FILENO, buffer, "stdin")).empty();) {
        lines_.feed(bytes, take);
      }
      lines_.feed("\n", take);
    } catch (const base::Error& error) {
      show_message(error.what());
    }
    is_connected_.wait();
    connection_->send(hosting::Frame::kEnd);
    std::unique_lock lock(state_);
    has_input_ended_ = true;
    changed_.notify_one();
    lock.unlock();
    // Open requests are still answered, unless nobody is left to read that.
    pollfd output{.fd = STDOUT_FILENO};
    if (base::retry_interrupted([&] { return ::poll(&output, 1, -1); }) > 0) {
      std::_Exit(0);
    }
  }

  void take_line(std::optional<std::string_view> line) {
    hosting::Message message;
    try {
      if (!line) {
        const auto envelope = hosting::envelope_in(lines_.outline());
        message.id =
            envelope && envelope->kind == hosting::Message::Kind::kRequest ? envelope->id : "";
        throw hosting::RpcError(
            hosting::Code::kInvalidRequest,
            fmt::format("a message can have {} MiB", hosting::kMaxMessageBytes / base::kMiB));
      }
      message = hosting::parse_message(*line);
      const bool is_request = message.kind == hosting::Message::Kind::kRequest;
      if (const auto answer =
              is_built_in_ && is_request ? answer_handshake(message) : std::nullopt) {
        print_message(answer->text());
        if (message.method == "initialize") {
          const hosting::Message handshake = hosting::notification_of(message.method, message.body);
          send(handshake, handshake.text());
        }
        return;
      }
      send(message, *line);
    } catch (const std::exception& error) {
      print_message(hosting::error_of(message.id, error).text());
    }
  }

  /// Only a request reconnects, or an agent that was stopped would be started again at once.
  void send(const hosting::Message& message, std::string_view text) {
    is_connected_.wait();
    std::vector<hosting::Message> replayed;
    std::unique_lock lock(state_);
    if (is_cut_off_ && message.kind == hosting::Message::Kind::kRequest) {
      connection_->reconnect(replay_.has_called_a_tool());
      replayed = replay_.messages();
      is_cut_off_ = false;
      changed_.notify_one();
    }
    replay_.note_sent(message);
    // The agent may take no more until what it has sent is read.
    lock.unlock();
    for (const hosting::Message& each : replayed) {
      connection_->send(hosting::Frame::kMessage, each.text());
    }
    connection_->send(hosting::Frame::kMessage, text);
  }

  std::string with_files_saved(const std::string& text) const {
    try {
      hosting::Message message = hosting::parse_message(text);
      if (message.kind == hosting::Message::Kind::kResult) {
        message.body = save_files(message.body, *out_, is_built_in_);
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

  bool is_built_in_;
  std::optional<agent::Path> out_;
  std::optional<McpConnection> connection_;
  std::promise<void> connected_;
  std::future<void> is_connected_ = connected_.get_future();
  hosting::LineSplitter lines_;
  std::mutex printing_;

  /// Guards what follows.
  std::mutex state_;
  std::condition_variable changed_;
  Replay replay_;
  bool is_cut_off_ = false;
  bool has_input_ended_ = false;
};

}  // namespace

int serve_mcp(const McpOptions& options) {
  McpPlan plan(options);
  // Never freed: its thread may wait for stdin until the process ends.
  static auto* relay = new StdioRelay(options);
  relay->run(std::move(plan));
  return 0;
}

}  // namespace mayfly::api::cli
