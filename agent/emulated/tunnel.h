// Many streams over the one link between the real machine and the emulated host.
//
// Either side may open a stream. Each direction of each stream has its own window, so a reader that
// stalls holds up nobody else, and neither side can make the other's memory grow.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "agent/async/task_group.h"
#include "agent/net/listener.h"
#include "agent/net/stream.h"

namespace mayfly::agent::emulated {

class Tunnel {
 public:
  enum class Side : std::uint8_t { kOutside, kInside };

  /// How many streams one side may open. Those to extra listeners may take only half, which leaves
  /// room for the API's clients.
  static constexpr std::size_t kMaxStreams = 2 * Listener::kMaxConnections;

  /// `service` gets each stream that the other side opens.
  Tunnel(base::Fd link, Side side, Service service);
  ~Tunnel();

  /// Carries the traffic until the link closes.
  Task<> run() { return tasks_.during(first_of(read_link(), write_link())); }

  /// Ends once the other side is running too.
  Task<> connected();

  /// Joins a client's socket to the other side's service, or to one of its extra listeners, until
  /// both directions have ended.
  Task<> forward(Stream socket, std::uint32_t listener_id = 0) {
    return open(std::move(socket), listener_id, true);
  }

  /// A new stream to the other side's service. Both throw kBusy beyond kMaxStreams.
  Stream dial();

  /// Gives `service` the streams that are forwarded to that listener, until it is cancelled.
  Task<> serve_listener(std::uint32_t listener_id, Service service);
  std::uint32_t new_listener_id() { return ++last_listener_id_; }

 private:
  enum class Type : std::uint8_t;
  struct Channel;

  void send(Type type, std::uint32_t id, std::string_view payload = {});
  Task<> write_link();
  Task<> read_link();
  void handle(protocol::Frame frame);
  void check_room(std::uint32_t listener_id) const;
  Task<> open(Stream socket, std::uint32_t listener_id, bool is_client);
  void accept(std::uint32_t id, std::uint32_t listener_id);
  void abandon(std::uint32_t id);
  Channel& add_channel(std::uint32_t id, Stream socket);
  Task<> carry(Channel& channel);
  Task<> send_from_socket(Channel& channel);
  Task<> deliver_to_socket(Channel& channel);

  Stream link_;
  Service service_;
  std::uint32_t next_id_;
  std::map<std::uint32_t, std::unique_ptr<Channel>> channels_;
  std::size_t opened_ = 0;
  std::map<std::uint32_t, std::function<void(Stream)>> listeners_;
  std::uint32_t last_listener_id_ = 0;
  std::string outgoing_;
  bool connected_ = false;
  Signal changed_;
  TaskGroup tasks_;
};

}  // namespace mayfly::agent::emulated
