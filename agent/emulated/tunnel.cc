#include "agent/emulated/tunnel.h"

#include <cstring>

#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent::emulated {
namespace {

constexpr std::size_t kWindow = 512 * base::kKiB;

/// The window is handed back in steps of this size, so that small messages need no answer.
constexpr std::size_t kCreditStep = kWindow / 4;

/// The service's own time limits cannot reach a client across the tunnel, so the tunnel has its
/// own: for a client that reads nothing, and for one that stays after the service has closed.
constexpr std::chrono::seconds kClientWriteLimit{120};
constexpr std::chrono::seconds kClientLinger{5};

[[noreturn]] void fail_link(std::string_view how) {
  base::fail(base::ErrorKind::kSystem, "the link to the emulated host is broken: {}", how);
}

std::uint32_t take_number(std::string_view& bytes) {
  std::uint32_t number = 0;
  if (bytes.size() < sizeof(number)) {
    fail_link("a frame is too short");
  }
  std::memcpy(&number, bytes.data(), sizeof(number));
  bytes.remove_prefix(sizeof(number));
  return number;
}

}  // namespace

/// Every frame's payload starts with its stream's id.
enum class Tunnel::Type : std::uint8_t {
  kHello,
  kOpen,  ///< With the id of an extra listener, or zero.
  kData,
  kCredit,  ///< For kCreditStep more bytes.
  kEnd,     ///< No more data will come.
  kRefuse,  ///< No more data is wanted.
};

struct Tunnel::Channel {
  Channel(std::uint32_t number, Stream stream) : id(number), socket(std::move(stream)) {}

  std::uint32_t id;
  Stream socket;
  std::size_t credit = kWindow;
  std::size_t unacknowledged = 0;
  std::string incoming;
  bool ended = false;
  bool has_sent_end = false;
  bool refused = false;
  bool is_client = false;
  Deadline deadline;
  Signal changed;

  Task<> until_ended() {
    while (!ended) {
      co_await changed.wait();
    }
  }
};

Tunnel::Tunnel(base::Fd link, Side side, Service service)
    : link_(std::move(link)), service_(std::move(service)), next_id_(std::to_underlying(side)) {
  send(Type::kHello, 0);
}

Tunnel::~Tunnel() = default;

Task<> Tunnel::connected() {
  while (!connected_) {
    co_await changed_.wait();
  }
}

Stream Tunnel::dial() {
  check_room(0);
  auto [ours, theirs] = base::make_socket_pair();
  tasks_.start(open(Stream(std::move(theirs)), 0, false));
  return Stream(std::move(ours));
}

Task<> Tunnel::serve_listener(std::uint32_t listener_id, Service service) {
  TaskGroup clients;
  listeners_[listener_id] = [&](Stream client) { clients.start(service(std::move(client))); };
  const base::ScopeExit close([&] { listeners_.erase(listener_id); });
  co_await clients.during(until_cancelled());
}

void Tunnel::check_room(std::uint32_t listener_id) const {
  if (opened_ >= (listener_id == 0 ? kMaxStreams : kMaxStreams / 2)) {
    base::fail(base::ErrorKind::kBusy, "the emulated host already has {} connections open",
               opened_);
  }
}

Task<> Tunnel::open(Stream socket, std::uint32_t listener_id, bool is_client) {
  check_room(listener_id);
  ++opened_;
  const base::ScopeExit count_out([this] { --opened_; });
  // One side has the even ids and the other the odd.
  const std::uint32_t id = std::exchange(next_id_, next_id_ + 2);
  Channel& channel = add_channel(id, std::move(socket));
  channel.is_client = is_client;
  send(Type::kOpen, id, {reinterpret_cast<const char*>(&listener_id), sizeof(listener_id)});
  co_await carry(channel);
}

void Tunnel::accept(std::uint32_t id, std::uint32_t listener_id) {
  // This side may still be delivering streams that the other is done with.
  if (channels_.size() - opened_ >= 2 * kMaxStreams ||
      (listener_id != 0 && !listeners_.contains(listener_id))) {
    abandon(id);
    return;
  }
  auto [ours, theirs] = base::make_socket_pair();
  tasks_.start(carry(add_channel(id, Stream(std::move(ours)))));
  if (listener_id == 0) {
    tasks_.start(service_(Stream(std::move(theirs))));
  } else {
    listeners_[listener_id](Stream(std::move(theirs)));
  }
}

void Tunnel::abandon(std::uint32_t id) {
  send(Type::kRefuse, id);
  send(Type::kEnd, id);
}

void Tunnel::send(Type type, std::uint32_t id, std::string_view payload) {
  std::string body(reinterpret_cast<const char*>(&id), sizeof(id));
  body += payload;
  protocol::append_frame(outgoing_, {std::to_underlying(type), body});
  changed_.notify();
}

Task<> Tunnel::write_link() {
  for (bool open = true; open;) {
    while (outgoing_.empty()) {
      co_await changed_.wait();
    }
    const std::string bytes = std::exchange(outgoing_, {});
    open = co_await link_.write(bytes);
  }
}

Task<> Tunnel::read_link() {
  while (true) {
    const auto frame = co_await link_.read_frame();
    if (!frame) {
      break;
    }
    handle(*frame);
  }
}

void Tunnel::handle(protocol::Frame frame) {
  std::string_view data = frame.payload;
  const std::uint32_t id = take_number(data);
  const auto type = static_cast<Type>(frame.type);

  if (type == Type::kHello) {
    connected_ = true;
    changed_.notify();
  } else if (type == Type::kOpen) {
    accept(id, take_number(data));
  } else if (const auto found = channels_.find(id); found != channels_.end()) {
    Channel& channel = *found->second;
    channel.unacknowledged += data.size();
    channel.credit += type == Type::kCredit ? kCreditStep : 0;
    if (channel.unacknowledged > kWindow || channel.credit > kWindow) {
      fail_link("a stream overran its window");
    }
    channel.incoming += data;
    channel.ended |= type == Type::kEnd;
    if (type == Type::kRefuse) {
      channel.refused = true;
      channel.socket.shut_down(SHUT_RD);
    }
    channel.changed.notify();
  }
}

Tunnel::Channel& Tunnel::add_channel(std::uint32_t id, Stream socket) {
  if (channels_.contains(id)) {
    fail_link("a stream was opened twice");
  }
  return *(channels_[id] = std::make_unique<Channel>(id, std::move(socket)));
}

Task<> Tunnel::carry(Channel& channel) {
  bool is_finished = false;
  const base::ScopeExit forget([&, id = channel.id] {
    if (!is_finished) {
      abandon(id);
    }
    channels_.erase(id);
  });
  co_await first_of(both(send_from_socket(channel), deliver_to_socket(channel)),
                    channel.deadline.passed());
  is_finished =
      channel.ended && channel.deadline.left() > Clock::duration::zero() && channel.has_sent_end;
}

Task<> Tunnel::send_from_socket(Channel& channel) {
  while (!channel.refused) {
    if (channel.credit == 0) {
      co_await channel.changed.wait();
      continue;
    }
    const std::string_view bytes = co_await channel.socket.read(channel.credit);
    if (bytes.empty()) {
      break;
    }
    channel.credit -= bytes.size();
    send(Type::kData, channel.id, bytes);
  }
  send(Type::kEnd, channel.id);
  channel.has_sent_end = true;

  // Otherwise the other side would learn of a close only by writing.
  if (!channel.ended) {
    co_await first_of(channel.until_ended(), channel.socket.until_hung_up());
  }
  if (!channel.ended) {
    send(Type::kRefuse, channel.id);
  }
}

Task<> Tunnel::deliver_to_socket(Channel& channel) {
  std::size_t delivered = 0;
  while (!channel.ended || !channel.incoming.empty()) {
    if (channel.incoming.empty()) {
      co_await channel.changed.wait();
      continue;
    }
    const std::string bytes = std::exchange(channel.incoming, {});
    if (channel.is_client) {
      channel.deadline.set(kClientWriteLimit);
    }
    const bool taken = co_await channel.socket.write(bytes);
    channel.deadline.clear();
    if (!taken) {
      send(Type::kRefuse, channel.id);
      break;
    }
    for (delivered += bytes.size(); delivered >= kCreditStep; delivered -= kCreditStep) {
      channel.unacknowledged -= kCreditStep;
      send(Type::kCredit, channel.id);
    }
  }
  if (channel.is_client) {
    channel.deadline.set(kClientLinger);
  }
  co_await channel.socket.end_writing();
}

}  // namespace mayfly::agent::emulated
