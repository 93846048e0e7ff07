// Unix stream sockets that have a path. Nothing here blocks.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <string>

#include "base/fd.h"
#include "devices/event_loop.h"

namespace mayfly::vmm::firecracker {

/// No descriptor, unless something listens at `path` and has room.
base::Fd dial(const std::string& path);

/// Owns the socket's file. It takes the place of one that a dead process left, and of nothing else.
class Listener {
 public:
  /// One more client ends the one that has been silent longest, so stalled ones shut nobody out.
  static constexpr std::size_t kMaxClients = 64;

  enum class Next : std::uint8_t { kRead, kWrite, kClose };

  /// Does a bounded amount of work with one client, and says what to wait for. It may be called
  /// when there is nothing to do. An Error closes the connection.
  using Conversation = std::move_only_function<Next(const base::Fd& client)>;

  Listener(devices::EventLoop& loop, std::string path);
  ~Listener();

  /// Until this is called, clients wait.
  void serve(std::function<Conversation()> greet);

  const std::string& path() const { return path_; }

 private:
  struct Client {
    Client(devices::EventLoop& loop, base::Fd accepted, Conversation talk)
        : socket(std::move(accepted)), watch(loop, socket.get()), conversation(std::move(talk)) {}

    base::Fd socket;
    devices::Watch watch;
    Conversation conversation;
  };

  void await_client();
  void attend(std::list<Client>::iterator client);

  devices::EventLoop& loop_;
  std::string path_;
  base::Fd socket_;
  std::optional<devices::Watch> watch_;
  std::function<Conversation()> greet_;
  /// The one that spoke last is last.
  std::list<Client> clients_;
};

}  // namespace mayfly::vmm::firecracker
