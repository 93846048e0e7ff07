// The command line's connection to an agent, with or without TLS. Unlike a Stream it blocks, so
// any thread can use it with no event loop.
#pragma once

#include <sys/socket.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "agent/net/stream.h"
#include "agent/net/url.h"

namespace mayfly::api::cli {

/// Blocks, and raises no SIGPIPE. If it returns false, errno says why.
bool send_all(const base::Fd& socket, std::string_view bytes);

/// Both are PEM files. With neither, the system's authorities are trusted.
struct Trust {
  /// The only authorities that are trusted.
  std::optional<std::string> ca_file;
  /// The server must hold exactly this certificate, whatever its names and issuer.
  std::optional<std::string> certificate;
};

/// One thread may read while another writes.
class Connection {
 public:
  /// Replaces any earlier connection. Returns false, with the reason in `why_not`, if nothing
  /// listens at `url`. Throws if TLS fails or the server is not trusted.
  bool open(const agent::ServerUrl& url, const Trust& trust, std::string& why_not);

  /// Returns some bytes, valid until the next read, or none at the end of the stream.
  std::string_view read();

  /// Returns false if the agent no longer reads.
  bool write(std::string_view bytes);

  /// Whether it is closed, or has input although no reply is due.
  bool is_stale() { return agent::is_stale(socket_.get(), tls_ ? &*tls_ : nullptr); }

  /// Fails both directions. It is safe in a signal handler.
  void hang_up() const { ::shutdown(socket_.get(), SHUT_RDWR); }

  agent::Stream into_stream() && { return agent::Stream(std::move(socket_), std::move(tls_)); }

 private:
  void start_tls(const std::string& host, const Trust& trust);
  std::string_view read_raw();

  base::Fd socket_;
  std::unique_ptr<char[]> buffer_ = std::make_unique_for_overwrite<char[]>(protocol::kChunkSize);
  std::optional<agent::TlsEngine> tls_;
  /// Guards `tls_`, and is never held while the socket blocks.
  std::unique_ptr<std::mutex> tls_mutex_ = std::make_unique<std::mutex>();
};

}  // namespace mayfly::api::cli
