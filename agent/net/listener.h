// Accepts TCP connections, with or without TLS, and serves each in a task of its own.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "agent/async/task.h"
#include "agent/async/task_group.h"
#include "agent/net/stream.h"
#include "base/fd.h"

namespace mayfly::agent {

/// The agent's own certificate, and the server's side of the handshake.
class TlsServer {
 public:
  /// Both files are PEM. Throws if either cannot be used, or if they do not belong together.
  TlsServer(const std::filesystem::path& certificate, const std::filesystem::path& key,
            Clock::duration handshake_limit = std::chrono::seconds(10));

  /// Gives `service` the stream once the handshake has succeeded.
  Task<> serve(Stream client, const Service& service) const;

 private:
  TlsContext context_;
  Clock::duration handshake_limit_;
};

/// Takes connections from clients and gives each to the Service, until it is time to stop.
using Listen = std::function<Task<>(Service)>;

/// Restarts the idle time of this process's listeners, as a connection does.
void note_activity();
/// Ends at the next of either.
Task<> until_activity();

class Listener {
 public:
  /// Further clients wait in the kernel's queue.
  static constexpr std::size_t kMaxConnections = 1024;

  /// `address` is IP:PORT or [IPv6]:PORT.
  explicit Listener(const std::string& address, std::optional<TlsServer> tls = {});
  ~Listener();

  /// Whether a listener of this process has that port, at whatever address.
  static bool is_any_at(std::uint16_t port);

  std::uint16_t port() const { return port_; }

  /// Where a client on this machine reaches it.
  const std::string& url() const { return url_; }

  /// Whether other machines can reach it without TLS.
  bool is_exposed() const { return exposed_; }

  /// Serves until it is cancelled or no listener of this process has had a connection for
  /// `idle_timeout`, and then closes.
  Task<> serve(Service service, std::optional<Clock::duration> idle_timeout);

 private:
  Task<> accept(const Service& service);

  std::optional<TlsServer> tls_;
  base::Fd socket_;
  std::string url_;
  std::uint16_t port_ = 0;
  bool exposed_ = false;
  TaskGroup connections_;
};

}  // namespace mayfly::agent
