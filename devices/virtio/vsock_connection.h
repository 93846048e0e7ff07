// One vsock connection: its handshake, its credit, and the closing of each direction.
#pragma once

#include <linux/virtio_vsock.h>

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/units.h"
#include "devices/event_loop.h"
#include "devices/virtio/chain.h"

namespace mayfly::devices::virtio {

using VsockHeader = virtio_vsock_hdr;

struct VsockPorts {
  std::uint32_t host = 0;
  std::uint32_t guest = 0;

  auto operator<=>(const VsockPorts&) const = default;
};

class VsockConnection {
 public:
  /// The guest's credit, and so the most that is ever buffered for a stream that nobody reads.
  static constexpr std::uint32_t kWindow = 128 * base::kKiB;
  static constexpr std::uint32_t kMaxPayload = 64 * base::kKiB;

  using Waker = std::function<Handler()>;

  /// One that the host asks for. `greeting` goes to the stream once the guest accepts.
  VsockConnection(EventLoop& loop, base::Fd stream, Waker waker, std::string greeting);

  /// One that the guest asked for with `request`.
  VsockConnection(EventLoop& loop, base::Fd stream, Waker waker, const VsockHeader& request);

  /// Takes a packet from the guest.
  void take(const VsockHeader& header, Reader& payload);

  /// Writes what the stream had no room for before, and passes on the closing of either end.
  void tend();

  bool may_have_packet() const;

  /// The next packet for the guest, less its addresses. Its data goes into `payload`.
  std::optional<VsockHeader> next_packet(Writer& payload);

  /// How many bytes are worth reading at once. It is zero unless the last read left some behind.
  std::size_t burst_size() const;

  /// Reads no more than burst_size() into `buffers`, which have room for `room` bytes. Each packet
  /// that carries some of them needs a data_packet().
  std::size_t receive(std::span<iovec> buffers, std::size_t room);
  VsockHeader data_packet(std::size_t size);

  bool known_to_guest() const { return stage_ != Stage::kRequestDue && stage_ != Stage::kClosed; }

  /// What the guest sent before it closed is still passed on.
  bool finished() const { return stage_ == Stage::kClosed && backlog_.empty(); }

 private:
  enum class Stage : std::uint8_t {
    kRequestDue,
    kRequested,
    kResponseDue,
    kOpen,
    kResetDue,
    kClosed,
  };

  void take_while_open(const VsockHeader& header, Reader& payload);
  void take_data(std::uint32_t size, Reader& payload);
  std::size_t send(std::span<iovec> buffers);
  std::size_t send(std::string& bytes);
  std::optional<VsockHeader> next_packet_while_open(Writer& payload);
  void watch_for_hangup();
  VsockHeader packet(std::uint16_t operation);

  std::uint32_t credit() const;
  std::uint32_t forwarded() const;
  bool may_receive() const;
  bool owes_credit() const;
  std::uint32_t host_shutdown() const;

  base::Fd stream_;
  Watch watch_;
  Waker waker_;
  Stage stage_;
  std::string greeting_;
  std::string backlog_;
  std::vector<iovec> iovecs_;

  /// VIRTIO_VSOCK_SHUTDOWN_* bits.
  std::uint32_t guest_shutdown_ = 0;
  std::uint32_t announced_shutdown_ = 0;
  bool filled_last_room_ = false;
  bool stream_ended_ = false;
  bool stream_refuses_data_ = false;
  bool stream_was_shut_ = false;
  bool watches_for_hangup_ = false;

  /// Counts of bytes, which wrap.
  std::uint32_t taken_ = 0;
  std::uint32_t announced_forwarded_ = 0;
  std::uint32_t delivered_ = 0;
  std::uint32_t guest_forwarded_ = 0;
  std::uint32_t guest_window_ = 0;
  bool credit_requested_ = false;
};

}  // namespace mayfly::devices::virtio
