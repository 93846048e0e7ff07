// TLS in front of a service that knows only plain sockets.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "agent/async/task.h"
#include "base/fd.h"

struct ssl_ctx_st;

namespace mayfly::agent {

/// Serves one connection to its end.
using Service = std::function<Task<>(base::Fd)>;

/// Versions 1.2 and later.
class Tls {
 public:
  /// Both files are PEM. Throws if either cannot be used, or if they do not belong together.
  Tls(const std::filesystem::path& certificate, const std::filesystem::path& key,
      Clock::duration handshake_limit = std::chrono::seconds(10));

  /// After the handshake, gives `service` a socket that stands for the client's.
  Task<> serve(base::Fd client, const Service& service) const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
  Clock::duration handshake_limit_;
};

}  // namespace mayfly::agent
