// virtio-vsock (virtio 1.2, section 5.10). Each connection is a stream socket on the host.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "devices/virtio/chain_batch.h"
#include "devices/virtio/device.h"
#include "devices/virtio/vsock_connection.h"

namespace mayfly::devices::virtio {

class Vsock final : public Device {
 public:
  static constexpr std::size_t kMaxConnections = 512;
  /// While this many resets wait for the guest to take them, its packets wait too.
  static constexpr std::size_t kMaxPendingResets = 256;

  /// Gives a connected stream socket for a port of the host that the guest asks for, or no
  /// descriptor to refuse. It runs under the device lock, and must neither block nor throw.
  using Dialer = std::function<base::Fd(std::uint32_t port)>;

  /// Gives what to write to a stream, ahead of the guest's data, once the guest has accepted it.
  using Greeter = std::function<std::string(std::uint32_t host_port)>;

  /// With no dialer, the guest can connect to nothing. A restore brings back the saved CID.
  explicit Vsock(EventLoop& loop, std::uint32_t guest_cid = 3, Dialer dialer = {});

  /// Joins `stream` to a port of the guest, as soon as the VM runs and its driver is ready. The
  /// peer may have written already. If the guest refuses or the table is full, the stream is
  /// closed.
  void connect(std::uint32_t port, base::Fd stream, const Greeter& greeter = {});

 private:
  using Connections = std::map<VsockPorts, VsockConnection>;

  std::vector<std::byte> config() const override;
  void serve() override;
  Queue* unhurried_queue() override;
  void reset() override;
  State save() const override;
  void restore(const base::Value& state) override;
  Counters counters() const override;

  bool settle_transport_reset();
  void take_packets();
  void route(const VsockHeader& header, Reader& payload);
  bool dial(VsockPorts ports, const VsockHeader& request);
  void deliver_resets();
  void deliver_packets();
  /// Both return false if the guest has offered no buffer.
  bool deliver_packet(VsockPorts ports, VsockConnection& connection);
  bool deliver_burst(VsockPorts ports, VsockConnection& connection);
  void write_header(VsockHeader header, VsockPorts ports, Writer& writer);
  bool others_wait_beside(Connections::const_iterator turn) const;
  std::optional<Chain> pop_receive_buffer();
  Connections::iterator next_in_turn();

  std::uint32_t guest_cid_;
  Dialer dialer_;
  Connections connections_;
  std::deque<VsockHeader> resets_;
  VsockPorts last_served_;
  /// These two only keep their memory from one burst to the next.
  ChainBatch burst_;
  std::vector<iovec> iovecs_;
  std::uint32_t next_host_port_;

  bool owes_transport_reset_ = false;
  /// What the event queue's count of offers will be once the guest has handled the reset.
  std::optional<std::uint16_t> acknowledgement_;

  std::uint64_t opened_ = 0;
  std::uint64_t refused_ = 0;
  std::uint64_t packets_received_ = 0;
  std::uint64_t packets_sent_ = 0;
  std::uint64_t bytes_received_ = 0;
  std::uint64_t bytes_sent_ = 0;
};

}  // namespace mayfly::devices::virtio
