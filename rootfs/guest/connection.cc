#include "rootfs/guest/connection.h"

#include <poll.h>

#include "rootfs/guest/chunk.h"

namespace mayfly::rootfs {

void Connection::notice_hang_up() {
  socket_ = {};
  queued_.clear();
  if (!goes_on_unheard_) {
    throw HungUp();
  }
}

Connection::Message Connection::receive() {
  for (;; read_more()) {
    if (std::optional<Message> message = next()) {
      return *std::move(message);
    }
    if (!socket_) {
      throw HungUp();
    }
  }
}

std::optional<Connection::Message> Connection::next() {
  return reader_.next().transform(protocol::guest::decode_message);
}

void Connection::read_more() {
  std::string_view bytes;
  while ((bytes = read_or_close(socket_)).empty() && socket_) {
    wait_until(POLLIN);
  }
  reader_.feed(bytes);
  if (!socket_) {
    notice_hang_up();
  }
}

void Connection::send(const Message& message) {
  if (socket_) {
    protocol::guest::append_message(queued_, message);
  }
}

void Connection::flush() {
  for (flush_without_waiting(); !queued_.empty(); flush_without_waiting()) {
    wait_until(POLLOUT);
  }
}

void Connection::flush_without_waiting() {
  if (queued_.empty()) {
    return;
  }
  const ssize_t count = ::send(fd(), queued_.data(), queued_.size(), MSG_NOSIGNAL);
  if (count >= 0) {
    queued_.erase(0, count);
  } else if (errno != EAGAIN) {
    notice_hang_up();
  }
}

void Connection::flush_if_congested() {
  if (queued_.size() >= protocol::kChunkSize) {
    flush();
  }
}

void Connection::wait_for_hang_up() {
  while (socket_) {
    wait_until(POLLIN);
    read_or_close(socket_);
  }
}

void Connection::wait_until(short event) const {
  pollfd ready{.fd = fd(), .events = event};
  ::poll(&ready, 1, -1);
}

void fail_out_of_order(const Connection::Message& message) {
  base::fail(base::ErrorKind::kInvalid, "the guest did not expect a message of type {} here",
             message.index());
}

}  // namespace mayfly::rootfs
