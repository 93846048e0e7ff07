// One connection from the agent, as messages.
#pragma once

#include <exception>
#include <optional>
#include <string>

#include "base/fd.h"
#include "protocol/guest.h"

namespace mayfly::rootfs {

/// Nobody is left to tell.
struct HungUp : std::exception {};

/// Whatever touches the socket throws HungUp if the agent has.
class Connection {
 public:
  using Message = protocol::guest::Message;

  /// The socket is non-blocking.
  explicit Connection(base::Fd socket) : socket_(std::move(socket)) {}

  /// Negative once the agent has hung up.
  int fd() const { return socket_.get(); }

  /// From now on a hang-up throws only from receive(), and what is sent after it is dropped.
  void go_on_if_unheard() { goes_on_unheard_ = true; }

  void notice_hang_up();

  /// Waits for the next message.
  Message receive();

  /// The next message among those that have been read.
  std::optional<Message> next();

  /// Reads once, and waits only if the socket holds nothing.
  void read_more();

  /// Only queues the message: each write to the socket is a VM exit, so messages travel together.
  void send(const Message& message);

  std::size_t queued() const { return queued_.size(); }

  void flush();
  void flush_without_waiting();

  /// For a sender of many messages, so that they do not pile up.
  void flush_if_congested();

  /// Closing first would reset a connection with unread input, and could lose the reply.
  void wait_for_hang_up();

 private:
  void wait_until(short event) const;

  base::Fd socket_;
  protocol::FrameReader reader_;
  std::string queued_;
  bool goes_on_unheard_ = false;
};

[[noreturn]] void fail_out_of_order(const Connection::Message& message);

template <typename T>
T expect(Connection::Message message) {
  if (!std::holds_alternative<T>(message)) {
    fail_out_of_order(message);
  }
  return std::get<T>(std::move(message));
}

}  // namespace mayfly::rootfs
