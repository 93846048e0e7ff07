// Many streams over the one link between the real machine and the emulated host.
//
// Either side may open a stream. Each direction of each stream has its own window, so a reader that
// stalls holds up nobody else, and neither side can make the other's memory grow.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "agent/async/listener.h"
#include "agent/async/stream.h"
#include "agent/async/task_group.h"

namespace mayfly::agent::emulated {

class Tunnel {
 public:
  enum class Side : std::uint8_t { kOutside, kInside };

  /// `service` gets each stream that the other side opens.
  Tunnel(base::Fd link, Side side, Service service);
  ~Tunnel();

  /// Carries the traffic until the link closes.
  Task<> run();

  /// Ends once the other side is running too.
  Task<> connected();

  /// Joins a socket to the other side's service, until both directions have ended.
  Task<> forward(base::Fd socket);

  /// A new stream to the other side's service.
  Stream dial();

 private:
  enum class Type : std::uint8_t;
  struct Channel;

  void send(Type type, std::uint32_t id, std::string_view payload = {});
  Task<> write_link();
  Task<> read_link();
  void handle(protocol::Frame frame);
  Channel& add_channel(std::uint32_t id, base::Fd socket);
  Task<> carry(Channel& channel);
  Task<> carry_out(Channel& channel);
  Task<> carry_in(Channel& channel);

  Stream link_;
  Service service_;
  std::uint32_t next_id_;
  std::map<std::uint32_t, std::unique_ptr<Channel>> channels_;
  std::string outgoing_;
  bool connected_ = false;
  Signal changed_;
  TaskGroup tasks_;
};

}  // namespace mayfly::agent::emulated
