// A guest or a server at the far end of a loopback connection. It blocks, so it runs on a thread.
#pragma once

#include <netinet/in.h>

#include <array>
#include <memory>
#include <string>

#include <openssl/ssl.h>

#include "base/error.h"
#include "base/fd.h"

namespace mayfly::tests {

inline std::pair<base::Fd, base::Fd> make_tcp_pair() {
  const base::Fd listener(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  base::Fd near(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  base::check(::bind(listener.get(), generic, size), "bind");
  base::check(::listen(listener.get(), 1), "listen");
  base::check(::getsockname(listener.get(), generic, &size), "getsockname");
  base::check(::connect(near.get(), generic, size), "connect");
  return {std::move(near), base::Fd(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC))};
}

class Peer {
 public:
  explicit Peer(base::Fd socket) : socket_(std::move(socket)) {
    const timeval patience{.tv_sec = 60};
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  }

  /// `session` has been told which end it is.
  bool secure(std::shared_ptr<SSL> session) {
    session_ = std::move(session);
    ::SSL_set_fd(session_.get(), socket_.get());
    return ::SSL_do_handshake(session_.get()) == 1;
  }

  SSL* session() const { return session_.get(); }
  bool was_reset() const { return was_reset_; }

  bool write(std::string_view bytes) {
    const int size = static_cast<int>(bytes.size());
    return size == (session_ ? ::SSL_write(session_.get(), bytes.data(), size)
                             : ::send(socket_.get(), bytes.data(), size, MSG_NOSIGNAL));
  }

  /// Until it has read something that ends so, or else to the end of the stream.
  std::string read(std::string_view ending = {}) {
    std::string bytes;
    std::array<char, 16384> buffer{};
    while (ending.empty() || !bytes.ends_with(ending)) {
      errno = 0;
      const ssize_t count = session_ ? ::SSL_read(session_.get(), buffer.data(), buffer.size())
                                     : ::recv(socket_.get(), buffer.data(), buffer.size(), 0);
      if (count <= 0) {
        was_reset_ = errno == ECONNRESET;
        break;
      }
      bytes.append(buffer.data(), count);
    }
    return bytes;
  }

  void end() {
    if (session_) {
      ::SSL_shutdown(session_.get());
    }
    ::shutdown(socket_.get(), SHUT_WR);
  }

  void reset() {
    const linger at_once{.l_onoff = 1};
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
    socket_ = {};
  }

 private:
  base::Fd socket_;
  std::shared_ptr<SSL> session_;
  bool was_reset_ = false;
};

}  // namespace mayfly::tests
