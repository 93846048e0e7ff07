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
    if (++count_ >= agent::Listener::kMaxConnections && !keyless_.empty()) {
      ClientConnection& oldest = *keyless_.front();
      oldest.note_request();
      oldest.stream_.shut_down(SHUT_RDWR);
    }
  }
  ClientConnection(const ClientConnection&) = delete;
  ~ClientConnection() {
    note_request();
    --count_;
  }

  /// It is waiting for a request, or for the client to close.
  void note_idle() {
    if (!share_ && !place_) {
      place_ = keyless_.insert(keyless_.end(), this);
    }
  }

  void note_request() {
    if (const auto place = std::exchange(place_, std::nullopt)) {
      keyless_.erase(*place);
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

  static inline std::size_t count_ = 0;
  /// The idle ones that have no share, oldest first.
  static inline List keyless_;

  agent::Stream& stream_;
  std::optional<List::iterator> place_;
  agent::FairShare::Unit share_;
  std::string tenant_;
};

}  // namespace mayfly::api
