#include "devices/virtio/vsock_connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace mayfly::devices::virtio {
namespace {

constexpr std::uint32_t kNoMoreSending = VIRTIO_VSOCK_SHUTDOWN_SEND;
constexpr std::uint32_t kNoMoreReceiving = VIRTIO_VSOCK_SHUTDOWN_RCV;
constexpr std::uint32_t kBothWays = kNoMoreSending | kNoMoreReceiving;

}  // namespace

VsockConnection::VsockConnection(EventLoop& loop, base::Fd stream, Waker waker,
                                 std::string greeting)
    : stream_(std::move(stream)),
      watch_(loop, stream_.get()),
      waker_(std::move(waker)),
      stage_(Stage::kRequestDue),
      greeting_(std::move(greeting)) {}

VsockConnection::VsockConnection(EventLoop& loop, base::Fd stream, Waker waker,
                                 const VsockHeader& request)
    : stream_(std::move(stream)),
      watch_(loop, stream_.get()),
      waker_(std::move(waker)),
      stage_(Stage::kResponseDue),
      guest_forwarded_(request.fwd_cnt),
      guest_window_(request.buf_alloc) {}

void VsockConnection::take(const VsockHeader& header, Reader& payload) {
  guest_window_ = header.buf_alloc;
  guest_forwarded_ = header.fwd_cnt;
  if (header.op == VIRTIO_VSOCK_OP_RST) {
    stage_ = Stage::kClosed;
  } else if (stage_ == Stage::kOpen) {
    take_while_open(header, payload);
  } else if (stage_ == Stage::kRequested && header.op == VIRTIO_VSOCK_OP_RESPONSE) {
    // Nothing has been written to the stream yet, so it has room.
    const bool greeted = greeting_.empty() || send(greeting_) == greeting_.size();
    stage_ = greeted ? Stage::kOpen : Stage::kResetDue;
  } else {
    stage_ = Stage::kResetDue;
  }
}

void VsockConnection::take_while_open(const VsockHeader& header, Reader& payload) {
  switch (header.op) {
    case VIRTIO_VSOCK_OP_RW:
      take_data(header.len, payload);
      break;
    case VIRTIO_VSOCK_OP_CREDIT_UPDATE:
      break;
    case VIRTIO_VSOCK_OP_CREDIT_REQUEST:
      credit_requested_ = true;
      break;
    case VIRTIO_VSOCK_OP_SHUTDOWN:
      guest_shutdown_ |= header.flags & kBothWays;
      if (guest_shutdown_ == kBothWays) {
        stage_ = Stage::kResetDue;
      }
      break;
    default:
      stage_ = Stage::kResetDue;
  }
}

void VsockConnection::take_data(std::uint32_t size, Reader& payload) {
  if (size > kWindow - backlog_.size() || (guest_shutdown_ & kNoMoreSending) != 0) {
    stage_ = Stage::kResetDue;
    return;
  }
  taken_ += size;
  if (backlog_.empty() && !stream_refuses_data_) {
    payload.peek(size, iovecs_);
    const std::size_t sent = send(iovecs_);
    payload.skip(sent);
    size -= sent;
  }
  if (!stream_refuses_data_) {
    for (const std::span<const std::byte> part : payload.peek(size)) {
      backlog_ += base::as_text(part);
    }
  }
}

std::size_t VsockConnection::send(std::string& bytes) {
  iovec buffer{bytes.data(), bytes.size()};
  return send({&buffer, 1});
}

std::size_t VsockConnection::send(std::span<iovec> buffers) {
  const msghdr message{.msg_iov = buffers.data(), .msg_iovlen = buffers.size()};
  const ssize_t sent = ::sendmsg(stream_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  stream_refuses_data_ |= sent < 0 && errno != EAGAIN;
  return std::max<ssize_t>(sent, 0);
}

void VsockConnection::tend() {
  if ((guest_shutdown_ & kNoMoreReceiving) != 0 && !std::exchange(stream_ended_, true)) {
    ::shutdown(stream_.get(), SHUT_RD);
  }
  if (!backlog_.empty() && !watch_.awaits(Watch::kWritable)) {
    backlog_.erase(0, send(backlog_));
  }
  if (stage_ == Stage::kOpen) {
    watch_for_hangup();
  }
  if (!backlog_.empty() && !stream_refuses_data_) {
    watch_.when(Watch::kWritable, waker_());
    return;
  }
  backlog_.clear();
  backlog_.shrink_to_fit();
  if ((guest_shutdown_ & kNoMoreSending) != 0 && !std::exchange(stream_was_shut_, true)) {
    ::shutdown(stream_.get(), SHUT_WR);
  }
}

/// The end of a stream does not tell a peer that has closed from one that waits for the answer.
void VsockConnection::watch_for_hangup() {
  if (!stream_ended_ || stream_refuses_data_ || watch_.awaits(Watch::kHungUp)) {
    return;
  }
  if (std::exchange(watches_for_hangup_, true)) {
    stream_refuses_data_ = true;
    return;
  }
  // An empty write tells at once, so that a plain close costs the guest one packet and not two.
  send(std::span<iovec>());
  if (!stream_refuses_data_) {
    watch_.when(Watch::kHungUp, waker_());
  }
}

bool VsockConnection::may_have_packet() const {
  if (stage_ == Stage::kOpen) {
    return may_receive() || host_shutdown() != announced_shutdown_ || owes_credit();
  }
  return stage_ != Stage::kRequested && stage_ != Stage::kClosed;
}

std::optional<VsockHeader> VsockConnection::next_packet(Writer& payload) {
  switch (stage_) {
    case Stage::kRequestDue:
      stage_ = Stage::kRequested;
      return packet(VIRTIO_VSOCK_OP_REQUEST);
    case Stage::kResponseDue:
      stage_ = Stage::kOpen;
      return packet(VIRTIO_VSOCK_OP_RESPONSE);
    case Stage::kResetDue:
      stage_ = Stage::kClosed;
      return packet(VIRTIO_VSOCK_OP_RST);
    default:
      return next_packet_while_open(payload);
  }
}

std::optional<VsockHeader> VsockConnection::next_packet_while_open(Writer& payload) {
  if (may_receive()) {
    const auto room = std::min<std::size_t>({credit(), kMaxPayload, payload.remaining()});
    iovecs_.clear();
    payload.add_room(0, room, iovecs_);
    if (const std::size_t size = payload.skip(receive(iovecs_, room)); size > 0) {
      return data_packet(size);
    }
  }
  if (host_shutdown() != announced_shutdown_) {
    VsockHeader header = packet(VIRTIO_VSOCK_OP_SHUTDOWN);
    header.flags = announced_shutdown_ = host_shutdown();
    if (announced_shutdown_ == kBothWays) {
      // The guest's answer is not awaited: it may never come, and the ports are not used again
      // soon.
      stage_ = Stage::kClosed;
      backlog_.clear();
    }
    return header;
  }
  if (owes_credit()) {
    return packet(VIRTIO_VSOCK_OP_CREDIT_UPDATE);
  }
  return std::nullopt;
}

std::size_t VsockConnection::burst_size() const {
  return stage_ == Stage::kOpen && filled_last_room_ && may_receive()
             ? std::min(credit(), kMaxPayload)
             : 0;
}

std::size_t VsockConnection::receive(std::span<iovec> buffers, std::size_t room) {
  msghdr message{.msg_iov = buffers.data(), .msg_iovlen = buffers.size()};
  const ssize_t result = ::recvmsg(stream_.get(), &message, MSG_DONTWAIT);
  if (result == 0 || (result < 0 && errno != EAGAIN)) {
    stream_ended_ = true;
    watch_for_hangup();
    return 0;
  }
  const std::size_t size = std::max<ssize_t>(result, 0);
  filled_last_room_ = size == room;
  if (!filled_last_room_) {
    watch_.when(Watch::kReadable, waker_());
  }
  delivered_ += size;
  return size;
}

VsockHeader VsockConnection::data_packet(std::size_t size) {
  VsockHeader header = packet(VIRTIO_VSOCK_OP_RW);
  header.len = size;
  return header;
}

/// Every packet also tells the guest its credit.
VsockHeader VsockConnection::packet(std::uint16_t operation) {
  announced_forwarded_ = forwarded();
  credit_requested_ = false;
  return {.type = VIRTIO_VSOCK_TYPE_STREAM,
          .op = operation,
          .buf_alloc = kWindow,
          .fwd_cnt = announced_forwarded_};
}

std::uint32_t VsockConnection::credit() const {
  return guest_window_ - std::min(guest_window_, delivered_ - guest_forwarded_);
}

std::uint32_t VsockConnection::forwarded() const {
  return taken_ - static_cast<std::uint32_t>(backlog_.size());
}

bool VsockConnection::may_receive() const {
  return !stream_ended_ && credit() > 0 && !watch_.awaits(Watch::kReadable);
}

bool VsockConnection::owes_credit() const {
  // Linux sends no more than its own window, however large ours is.
  const std::uint32_t window = std::min(kWindow, guest_window_);
  return credit_requested_ || forwarded() - announced_forwarded_ > window / 2;
}

std::uint32_t VsockConnection::host_shutdown() const {
  return (stream_ended_ ? kNoMoreSending : 0) | (stream_refuses_data_ ? kNoMoreReceiving : 0);
}

}  // namespace mayfly::devices::virtio
