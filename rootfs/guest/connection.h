// One connection from the agent, as messages.
#pragma once

#include <optional>
#include <string>

#include "base/fd.h"
#include "protocol/guest.h"

namespace mayfly::rootfs {

/// Whatever touches the socket throws if the agent has hung up.
class Connection {
 public:
  using Message = protocol::guest::Message;

  /// The socket is non-blocking.
  explicit Connection(base::Fd socket) : socket_(std::move(socket)) {}

  int fd() const { return socket_.get(); }

  /// Waits for the next message.
  Message receive();

  /// The next message among those that have been read.
  std::optional<Message> next();

  /// Reads once, and waits only if the socket holds nothing.
  void read_more();

  /// Only queues the message: each write to the socket is a VM exit, so messages travel together.
  void send(const Message& message);

  /// Whether so much is queued that the sender should wait before it makes more.
  bool congested() const { return queued_.size() >= protocol::kChunkSize; }
  bool flushed() const { return queued_.empty(); }

  void flush();
  void flush_without_waiting();

  /// Closing first would reset a connection with unread input, and could lose the reply.
  void wait_for_hang_up();

 private:
  base::Fd socket_;
  protocol::FrameReader reader_;
  std::string queued_;
};

[[noreturn]] void fail_hung_up();
[[noreturn]] void fail_out_of_order(const Connection::Message& message);

}  // namespace mayfly::rootfs
