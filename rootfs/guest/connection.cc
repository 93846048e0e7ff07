#include "rootfs/guest/connection.h"

#include <unistd.h>

#include "base/file.h"
#include "rootfs/guest/chunk.h"

namespace mayfly::rootfs {

Connection::Message Connection::receive() {
  for (;; read_more()) {
    if (std::optional<Message> message = next()) {
      return *std::move(message);
    }
  }
}

std::optional<Connection::Message> Connection::next() {
  return reader_.next().transform(protocol::guest::decode_message);
}

void Connection::read_more() {
  const std::string_view bytes = read_chunk(fd(), "from the agent");
  if (bytes.empty()) {
    fail_hung_up();
  }
  reader_.feed(bytes);
}

void Connection::send(const Message& message) { protocol::guest::append_message(queued_, message); }

void Connection::flush() {
  base::write_all(fd(), queued_, "to the agent");
  queued_.clear();
}

void Connection::flush_without_waiting() {
  if (flushed()) {
    return;
  }
  const ssize_t count = ::write(fd(), queued_.data(), queued_.size());
  if (count >= 0 || errno != EAGAIN) {
    queued_.erase(0, base::check(count, "cannot write to the agent"));
  }
}

void Connection::wait_for_hang_up() {
  while (!read_chunk(fd(), "from the agent").empty()) {
  }
}

void fail_hung_up() { base::fail(base::ErrorKind::kConflict, "the agent hung up"); }

void fail_out_of_order(const Connection::Message& message) {
  base::fail(base::ErrorKind::kInvalid, "the guest did not expect a message of type {} here",
             message.index());
}

}  // namespace mayfly::rootfs
