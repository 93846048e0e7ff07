// The client at the other end of an MCP connection, and what is waiting to be sent to it.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "agent/async/rate_limiter.h"
#include "agent/async/task.h"
#include "agent/gateway/denials.h"
#include "agent/hosting/frames.h"
#include "agent/hosting/rpc.h"
#include "agent/store/caller.h"
#include "base/json.h"

namespace mayfly::agent::hosting {

/// Holds what is on its way to a peer, so that a slow peer holds up nobody else.
class Outbox {
 public:
  struct Item {
    Frame type;
    std::string text;
  };

  /// For what the peer has asked for, which is never dropped.
  void post(Frame type, std::string text) {
    bytes_ += text.size() + sizeof(Item);
    items_.push_back({type, std::move(text)});
    changed_.notify();
  }

  /// For the rest, which is dropped if the peer is far behind.
  bool offer(Frame type, std::string text) {
    if (is_full() || is_closed_) {
      return false;
    }
    post(type, std::move(text));
    return true;
  }
  bool offer(const Message& message) { return offer(Frame::kMessage, message.text()); }

  void close() {
    is_closed_ = true;
    changed_.notify();
  }

  bool is_empty() const { return items_.empty(); }
  bool is_closed() const { return is_closed_; }

  Item pop() {
    Item item = std::move(items_.front());
    items_.pop_front();
    bytes_ -= item.text.size() + sizeof(Item);
    changed_.notify();
    return item;
  }

  /// Also returns once it is closed.
  Task<> until_filled() {
    while (items_.empty() && !is_closed_) {
      co_await changed_.wait();
    }
  }

  Task<> until_room() {
    while (is_full()) {
      co_await changed_.wait();
    }
  }

 private:
  bool is_full() const { return bytes_ > kMaxMessageBytes; }

  std::deque<Item> items_;
  std::size_t bytes_ = 0;
  bool is_closed_ = false;
  Signal changed_;
};

class Client {
 public:
  /// `is_command` means `mayfly mcp`, which has a stderr and can read its user's files.
  Client(Caller by, std::string url, bool is_command)
      : caller(std::move(by)), agent_url(std::move(url)), is_command_(is_command) {}

  void leave() {
    outbox.close();
    reported_.notify();
  }

  // For a person: these go to the command's stderr, or else to the agent's log.
  void show_stderr(std::string_view bytes) { show(Frame::kStderr, bytes); }
  void show_notice(std::string_view line) { show(Frame::kNotice, line); }
  /// `flag` is the option that would allow the destination.
  void show_denial(const gateway::Denial& denial, std::string_view flag);

  /// Has the command do a job in a sandbox, and returns its notes for the model.
  Task<std::string> run_file_job(std::string_view job, std::string sandbox);
  /// The same without waiting.
  void post_file_job(std::string_view job, const std::string& sandbox, std::uint64_t number = 0);
  void end_file_job(const base::Value& report);

  const Caller caller;
  /// The URL by which the client reaches this agent.
  const std::string agent_url;
  /// Takes the messages that belong to no request. It is closed once the client has gone.
  Outbox outbox;
  /// Lets a session of the built-in tools find its sandbox again after the agent has restarted.
  std::string secret;
  bool has_called_before = false;
  /// Whether it has ended its session itself, as opposed to being cut off or idle.
  bool is_done = false;

 private:
  void show(Frame type, std::string_view text);

  bool is_command_;
  RateLimiter log_limiter_{std::chrono::seconds(20)};

  std::uint64_t last_job_ = 0;
  std::map<std::uint64_t, std::optional<base::Value>> reports_;
  Signal reported_;
};

}  // namespace mayfly::agent::hosting
