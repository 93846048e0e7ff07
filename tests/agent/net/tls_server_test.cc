#include <array>
#include <thread>

#include <openssl/ssl.h>

#include "agent/net/listener.h"
#include "agent/net/stream.h"
#include "base/file.h"
#include "base/units.h"
#include "tests/agent/net/certificate.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;
using tests::fails_with;

using tests::make_certificate;
using tests::Owned;
using Path = std::filesystem::path;

/// Blocks.
class Client {
 public:
  Client(const base::Fd& socket, int version) {
    ::SSL_set_security_level(ssl_.get(), 0);
    SSL_set_min_proto_version(ssl_.get(), version);
    SSL_set_max_proto_version(ssl_.get(), version);
    ::SSL_set_fd(ssl_.get(), socket.get());
  }

  bool connect() { return ::SSL_connect(ssl_.get()) == 1; }
  void end_writing() { ::SSL_shutdown(ssl_.get()); }

  bool write(std::string_view bytes) {
    return ::SSL_write(ssl_.get(), bytes.data(), static_cast<int>(bytes.size())) > 0;
  }

  /// Nothing unless it ends with TLS's closing message.
  std::optional<std::string> read_to_end() {
    std::string bytes;
    std::array<char, 4096> buffer{};
    int count = 0;
    while ((count = ::SSL_read(ssl_.get(), buffer.data(), buffer.size())) > 0) {
      bytes.append(buffer.data(), count);
    }
    const bool closed = ::SSL_get_error(ssl_.get(), count) == SSL_ERROR_ZERO_RETURN;
    return closed ? std::optional(bytes) : std::nullopt;
  }

 private:
  Owned<SSL_CTX> context_{::SSL_CTX_new(::TLS_client_method()), ::SSL_CTX_free};
  Owned<SSL> ssl_{::SSL_new(context_.get()), ::SSL_free};
};

Task<> echo_after_the_end(Stream stream) {
  std::string all;
  for (std::string_view piece = "?"; !piece.empty(); all += piece) {
    piece = co_await stream.read();
  }
  co_await stream.write(all);
  co_await stream.linger();
}

Task<> write_until_refused(Stream stream, std::size_t& written) {
  const std::string block(base::kPageSize, 'x');
  for (bool open = true; open; written += block.size()) {
    open = co_await stream.write(block);
  }
}

Task<> refuse(Stream stream) {
  co_await stream.write("too large");
  co_await stream.linger();
}

class Secured : public testing::Test, public tests::CertificateFiles {
 protected:
  /// Returns once both sides have ended. The client's socket closes after `client`.
  void connect(const std::function<void(const base::Fd&)>& client, Clock::duration limit = 600s) {
    const TlsServer tls(certificate, key, limit);
    auto [near, far] = base::make_socket_pair();
    const std::jthread thread([&](base::Fd socket) { client(socket); }, std::move(near));
    run_loop(tls.serve(Stream(std::move(far)), service));
  }

  Service service = echo_after_the_end;
};

TEST_F(Secured, AClientThatHasEndedItsSideStillGetsTheWholeReply) {
  const std::string sent = base::random_hex(base::kMiB);
  for (const int version : {TLS1_2_VERSION, TLS1_3_VERSION}) {
    for (const bool politely : {true, false}) {
      connect([&](const base::Fd& socket) {
        Client client(socket, version);
        ASSERT_TRUE(client.connect() && client.write(sent));
        if (politely) {
          client.end_writing();
        } else {
          ::shutdown(socket.get(), SHUT_WR);
        }
        EXPECT_TRUE(client.read_to_end() == sent);
      });
    }
  }
}

TEST_F(Secured, AClientThatDoesNotReadHoldsBackTheServiceWhichLearnsWhenItGoes) {
  std::size_t written = 0;
  service = [&](Stream socket) { return write_until_refused(std::move(socket), written); };
  connect([](const base::Fd& socket) {
    Client client(socket, TLS1_3_VERSION);
    ASSERT_TRUE(client.connect());
    // Waiting longer could only let a service that is not held back write more.
    std::this_thread::sleep_for(200ms);
  });
  EXPECT_GT(written, 0U);
  EXPECT_LT(written, 4 * base::kMiB);
}

TEST_F(Secured, AnEarlyReplyReachesAClientThatIsStillWriting) {
  service = refuse;
  connect([](const base::Fd& socket) {
    Client client(socket, TLS1_3_VERSION);
    ASSERT_TRUE(client.connect());
    client.write(std::string(base::kMiB, 'x'));
    EXPECT_EQ(client.read_to_end(), "too large");
  });
}

TEST_F(Secured, OldVersionsPlainTextAndSilenceNeverReachTheService) {
  int served = 0;
  service = [&](Stream socket) {
    ++served;
    return refuse(std::move(socket));
  };
  connect([](const base::Fd& socket) { EXPECT_FALSE(Client(socket, TLS1_1_VERSION).connect()); });
  connect([](const base::Fd& socket) {
    base::write_all(socket.get(), "DELETE / HTTP/1.1\r\n\r\n", "the request");
    EXPECT_THAT(base::read_all(socket.get(), 1000, "a reply"), testing::StartsWith("HTTP/1.1 400"));
  });
  connect([](const base::Fd& socket) { EXPECT_EQ(base::read_all(socket.get(), 1, "a reply"), ""); },
          10ms);
  EXPECT_EQ(served, 0);
}

TEST_F(Secured, FilesThatWillNotDoAreNamedAtTheStart) {
  const auto start = [](const Path& chain, const Path& secret) {
    return [=] { const TlsServer tls(chain, secret); };
  };
  const Path other = folder / "other.pem";
  EXPECT_THAT(start(other, key), fails_with(ErrorKind::kNotFound, "tls-certificate"));
  EXPECT_THAT(start(certificate, other), fails_with(ErrorKind::kNotFound, "tls-key"));
  EXPECT_THAT(start(key, key), fails_with(ErrorKind::kInvalid, "chain in PEM"));
  EXPECT_THAT(start(certificate, folder), fails_with(ErrorKind::kInvalid, "key in PEM"));
  make_certificate(other, key);
  EXPECT_THAT(start(certificate, key), fails_with(ErrorKind::kInvalid, "does not belong"));

  for (const Path& file : {other, key}) {
    std::string saved = "\xEF\xBB\xBF";
    for (const char c : base::read_file(file, base::kMiB)) {
      saved += c == '\n' ? "\r\n" : std::string(1, c);
    }
    base::replace_file(file, saved);
  }
  EXPECT_NO_THROW(start(other, key)());

  make_certificate(certificate, key, "passphrase");
  EXPECT_THAT(start(certificate, key), fails_with(ErrorKind::kInvalid, "no passphrase"));
}

}  // namespace
}  // namespace mayfly::agent
