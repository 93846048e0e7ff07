// Keeps a client's connection from crowding out other tenants' clients. From its first request with
// a key it counts against that tenant's share. Until then it is the first to be closed when the
// agent has all the connections that it takes.
#pragma once

#include <sys/socket.h>

#include <list>
#include <optional>
#include <string>

#include "agent/net/listener.h"
#include "agent/sandbox/service.h"

namespace mayfly::api {

class ClientConnection {
 public:
  explicit ClientConnection(agent::Stream& stream) : stream_(stream) {
    if (++open_count >= agent::Listener::kMaxConnections && !keyless_ones.empty()) {
      ClientConnection& oldest = *keyless_ones.front();
      oldest.note_request();
      oldest.stream_.shut_down(SHUT_RDWR);
    }
  }
  ClientConnection(const ClientConnection&) = delete;
  ~ClientConnection() {
    note_request();
    --open_count;
  }

  /// It is waiting for a request, or for the client to close.
  void note_idle() {
    if (!share_ && !place_) {
      place_ = keyless_ones.insert(keyless_ones.end(), this);
    }
  }

  void note_request() {
    if (const auto place = std::exchange(place_, std::nullopt)) {
      keyless_ones.erase(*place);
    }
  }

  /// Throws kOverLimit.
  void charge(agent::SandboxService& service, const agent::Caller& caller) {
    if (!share_ || caller.tenant != tenant_) {
      share_.reset();
      share_ = service.reserve_connection(caller);
      tenant_ = caller.tenant;
    }
  }

 private:
  using List = std::list<ClientConnection*>;

  static inline std::size_t open_count = 0;
  /// The idle ones that have no share, oldest first.
  static inline List keyless_ones;

  agent::Stream& stream_;
  std::optional<List::iterator> place_;
  agent::FairShare::Unit share_;
  std::string tenant_;
};

}  // namespace mayfly::api
