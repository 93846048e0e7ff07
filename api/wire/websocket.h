// Either end of a WebSocket, on a Stream.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "agent/net/stream.h"
#include "api/wire/parser.h"
#include "base/units.h"

namespace mayfly::api {

using agent::Task;

/// A cancelled call leaves the connection sound: its message is still sent whole, or is kept for
/// the next receive(). Any tasks may send while one receives. Destruction drops the connection.
class WebSocket {
 public:
  struct Message {
    bool is_text = false;
    std::string bytes;
  };

  /// A peer that sends a larger one is disconnected.
  static constexpr std::size_t kMaxMessageBytes = base::kMiB;

  /// Throws kInvalid unless `head` asks for a valid upgrade. It sends nothing.
  static void check_upgrade(const Head& head);

  explicit WebSocket(agent::Stream socket);
  WebSocket(const WebSocket&) = delete;
  ~WebSocket();

  /// The agent's side of the handshake, for a request that has been read. A client that has gone
  /// shows in the calls below.
  Task<> accept(const Head& head);

  /// The client's side. Throws the agent's error if it refuses.
  Task<> connect(std::string host, std::string target, std::string key);

  /// Nothing once the peer has closed or gone.
  Task<std::optional<Message>> receive();

  /// False if the peer has gone.
  Task<bool> send(Message message);

  /// Ends once the peer has closed or gone, even while nobody receives: it sends a heartbeat every
  /// few seconds, which a closed socket refuses. No answer is due, so a slow peer is safe.
  Task<> until_gone();

  /// Says goodbye, and gives the peer that long to read what was sent and to answer.
  Task<> close(agent::Clock::duration limit = std::chrono::seconds(30));

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace mayfly::api
