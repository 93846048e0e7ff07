#include "devices/virtio/vsock.h"

#include <linux/virtio_ids.h>

#include <algorithm>
#include <climits>

namespace mayfly::devices::virtio {
namespace {

constexpr std::size_t kToGuestQueue = 0;
constexpr std::size_t kFromGuestQueue = 1;
constexpr std::size_t kEventQueue = 2;

constexpr std::uint32_t kHostCid = 2;

/// Where the host's ends of its own connections are numbered: far above any port that is listened
/// on.
constexpr std::uint32_t kFirstHostPort = 1U << 30;
constexpr std::uint32_t kLastHostPort = (1U << 31) - 1;

/// Linux offers a page at a time, so this is a little more than kMaxPayload.
constexpr std::size_t kMaxChainsInBurst = 18;

VsockHeader reset_for(const VsockHeader& packet) {
  return {.src_cid = packet.dst_cid,
          .dst_cid = packet.src_cid,
          .src_port = packet.dst_port,
          .dst_port = packet.src_port,
          .type = packet.type,
          .op = VIRTIO_VSOCK_OP_RST};
}

}  // namespace

Vsock::Vsock(EventLoop& loop, std::uint32_t guest_cid, Dialer dialer)
    : Device(loop, VIRTIO_ID_VSOCK, 3),
      guest_cid_(guest_cid),
      dialer_(std::move(dialer)),
      next_host_port_(kFirstHostPort) {}

void Vsock::connect(std::uint32_t port, base::Fd stream, const Greeter& greeter) {
  const auto lock = loop().lock_devices();
  if (connections_.size() == kMaxConnections) {
    ++refused_;
    return;
  }
  VsockPorts ports{.guest = port};
  do {
    ports.host = next_host_port_;
    next_host_port_ = ports.host == kLastHostPort ? kFirstHostPort : ports.host + 1;
  } while (connections_.contains(ports));
  connections_.try_emplace(
      ports, loop(), std::move(stream), [this] { return waker(); },
      greeter ? greeter(ports.host) : std::string());
  ++opened_;
  wake_soon();
}

std::vector<std::byte> Vsock::config() const {
  return config_of(virtio_vsock_config{.guest_cid = guest_cid_});
}

void Vsock::serve() {
  const bool may_deliver = settle_transport_reset();
  bool held_back = false;
  do {
    take_packets();
    held_back = resets_.size() == kMaxPendingResets;
    if (may_deliver) {
      deliver_resets();
    }
  } while (held_back && resets_.size() < kMaxPendingResets);

  for (auto& [ports, connection] : connections_) {
    connection.tend();
  }
  if (may_deliver && resets_.empty()) {
    deliver_packets();
  }
  std::erase_if(connections_, [](const auto& entry) { return entry.second.finished(); });
}

/// Linux only frees what it has sent. It also sends a packet after each read, to renew our credit.
Queue* Vsock::unhurried_queue() { return &queue(kFromGuestQueue); }

/// Returns whether packets may be delivered. Linux handles events and packets in no fixed order, so
/// a connection made before it has handled the reset would be torn down with the old ones. It
/// offers the event's buffer again afterwards, and that is the acknowledgement.
bool Vsock::settle_transport_reset() {
  Queue& events = queue(kEventQueue);
  if (owes_transport_reset_) {
    auto chain = events.pop();
    if (!chain) {
      return false;
    }
    chain->writer().write(base::bytes_of(virtio_vsock_event{VIRTIO_VSOCK_EVENT_TRANSPORT_RESET}));
    events.complete(std::move(*chain));
    owes_transport_reset_ = false;
    acknowledgement_ = (acknowledgement_ ? *acknowledgement_ : events.watch_offers()) + 1;
  }
  if (acknowledgement_ &&
      static_cast<std::int16_t>(events.watch_offers() - *acknowledgement_) >= 0) {
    acknowledgement_.reset();
  }
  return !acknowledgement_;
}

void Vsock::take_packets() {
  Queue& packets = queue(kFromGuestQueue);
  while (resets_.size() < kMaxPendingResets) {
    auto chain = packets.pop();
    if (!chain) {
      return;
    }
    const auto header = chain->reader().read<VsockHeader>();
    if (!header || header->len > chain->reader().remaining()) {
      packets.mark_broken();
      return;
    }
    ++packets_sent_;
    bytes_sent_ += header->len;
    if (header->src_cid == guest_cid_) {
      route(*header, chain->reader());
    }
    packets.complete(std::move(*chain));
  }
}

void Vsock::route(const VsockHeader& header, Reader& payload) {
  const VsockPorts ports{.host = header.dst_port, .guest = header.src_port};
  if (header.dst_cid == kHostCid && header.type == VIRTIO_VSOCK_TYPE_STREAM) {
    auto found = connections_.find(ports);
    if (found != connections_.end() && found->second.finished()) {
      connections_.erase(std::exchange(found, connections_.end()));
    }
    if (found == connections_.end()) {
      if (header.op == VIRTIO_VSOCK_OP_REQUEST && dial(ports, header)) {
        return;
      }
    } else if (found->second.known_to_guest()) {
      found->second.take(header, payload);
      return;
    }
  }
  if (header.op != VIRTIO_VSOCK_OP_RST) {
    resets_.push_back(reset_for(header));
  }
}

bool Vsock::dial(VsockPorts ports, const VsockHeader& request) {
  base::Fd stream;
  if (dialer_ && connections_.size() < kMaxConnections) {
    stream = dialer_(ports.host);
  }
  if (!stream) {
    ++refused_;
    return false;
  }
  connections_.try_emplace(ports, loop(), std::move(stream), [this] { return waker(); }, request);
  ++opened_;
  return true;
}

std::optional<Chain> Vsock::pop_receive_buffer() {
  auto chain = queue(kToGuestQueue).pop();
  if (chain && chain->writer().remaining() <= sizeof(VsockHeader)) {
    queue(kToGuestQueue).mark_broken();
    return std::nullopt;
  }
  return chain;
}

void Vsock::deliver_resets() {
  for (; !resets_.empty(); resets_.pop_front()) {
    auto chain = pop_receive_buffer();
    if (!chain) {
      return;
    }
    chain->writer().write(base::bytes_of(resets_.front()));
    queue(kToGuestQueue).complete(std::move(*chain));
    ++packets_received_;
  }
}

void Vsock::deliver_packets() {
  for (auto turn = next_in_turn(); turn != connections_.end(); turn = next_in_turn()) {
    auto& [ports, connection] = *turn;
    const bool may_burst = connection.burst_size() > 0 && !others_wait_beside(turn);
    if (!(may_burst ? deliver_burst(ports, connection) : deliver_packet(ports, connection))) {
      return;
    }
    last_served_ = ports;
  }
}

bool Vsock::others_wait_beside(Connections::const_iterator turn) const {
  return std::ranges::any_of(connections_, [&](const auto& other) {
    return other.first != turn->first && other.second.may_have_packet();
  });
}

bool Vsock::deliver_packet(VsockPorts ports, VsockConnection& connection) {
  auto chain = pop_receive_buffer();
  if (!chain) {
    return false;
  }
  Writer start = chain->writer();
  chain->writer().skip(sizeof(VsockHeader));
  if (const auto header = connection.next_packet(chain->writer())) {
    write_header(*header, ports, start);
    queue(kToGuestQueue).complete(std::move(*chain));
  } else {
    queue(kToGuestQueue).put_back();
  }
  return true;
}

/// Fills several packets with one read.
bool Vsock::deliver_burst(VsockPorts ports, VsockConnection& connection) {
  constexpr std::size_t kHeaderSize = sizeof(VsockHeader);
  Queue& buffers = queue(kToGuestQueue);
  const std::size_t wanted = connection.burst_size();
  burst_.gather(buffers, wanted + kMaxChainsInBurst * kHeaderSize, kMaxChainsInBurst);
  Writer& writer = burst_.writer();

  iovecs_.clear();
  std::size_t room = 0;
  for (std::size_t offset = 0; const ChainBatch::Entry& chain : burst_.chains()) {
    if (chain.room <= kHeaderSize) {
      buffers.mark_broken();
    } else if (!buffers.broken() && iovecs_.size() + kMaxQueueSize <= IOV_MAX) {
      const std::size_t size = std::min(wanted - room, chain.room - kHeaderSize);
      writer.add_room(offset + kHeaderSize, size, iovecs_);
      room += size;
    }
    offset += chain.room;
  }

  std::size_t left = room > 0 ? connection.receive(iovecs_, room) : 0;
  for (auto chain = burst_.chains().begin(); left > 0; ++chain) {
    const std::size_t size = std::min(left, chain->room - kHeaderSize);
    write_header(connection.data_packet(size), ports, writer);
    left -= writer.skip(size);
  }
  burst_.complete(buffers);
  burst_.put_back(buffers);
  return room > 0;
}

void Vsock::write_header(VsockHeader header, VsockPorts ports, Writer& writer) {
  header.src_cid = kHostCid;
  header.dst_cid = guest_cid_;
  header.src_port = ports.host;
  header.dst_port = ports.guest;
  writer.write(base::bytes_of(header));
  ++packets_received_;
  bytes_received_ += header.len;
}

/// Connections take turns, a packet each, so that a busy one cannot use up the guest's buffers.
Vsock::Connections::iterator Vsock::next_in_turn() {
  auto turn = connections_.upper_bound(last_served_);
  for (std::size_t left = connections_.size(); left > 0; --left, ++turn) {
    if (turn == connections_.end()) {
      turn = connections_.begin();
    }
    if (turn->second.may_have_packet()) {
      return turn;
    }
  }
  return connections_.end();
}

void Vsock::reset() {
  // A driver resets the device as it starts, so the connections that wait for it are kept.
  Connections dropped;
  for (auto entry = connections_.begin(); entry != connections_.end();) {
    const auto current = entry++;
    if (current->second.known_to_guest()) {
      dropped.insert(connections_.extract(current));
    }
  }
  if (!dropped.empty()) {
    // This may be a vCPU's thread, and a Watch has to end on the loop's.
    loop().post([doomed = std::move(dropped)] {});
  }
  resets_.clear();
  owes_transport_reset_ = false;
  acknowledgement_.reset();
}

Device::State Vsock::save() const {
  // A guest with no connection has nothing to reset, which saves each restore a round trip.
  const bool guest_has_connections =
      owes_transport_reset_ || !resets_.empty() ||
      std::ranges::any_of(connections_, [](const auto& c) { return c.second.known_to_guest(); });
  State state{{"guest_cid", guest_cid_},
              {"next_host_port", next_host_port_},
              {"guest_has_connections", guest_has_connections ? 1 : 0}};
  if (acknowledgement_) {
    state["acknowledgement"] = *acknowledgement_;
  }
  return state;
}

void Vsock::restore(const base::Value& state) {
  guest_cid_ = state["guest_cid"].integer<std::uint32_t>(kHostCid + 1);
  // The guest's dead sockets keep their ports until they are closed, so the numbering carries on.
  next_host_port_ = state["next_host_port"].integer(kFirstHostPort, kLastHostPort);
  owes_transport_reset_ = state["guest_has_connections"].integer<unsigned>(0, 1) == 1;
  if (const auto acknowledgement = state.find("acknowledgement")) {
    acknowledgement_ = acknowledgement->integer<std::uint16_t>();
  }
}

Counters Vsock::counters() const {
  return {{"connections", opened_},          {"connections_refused", refused_},
          {"rx_packets", packets_received_}, {"rx_bytes", bytes_received_},
          {"tx_packets", packets_sent_},     {"tx_bytes", bytes_sent_}};
}

}  // namespace mayfly::devices::virtio
