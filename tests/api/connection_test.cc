#include "api/cli/connection.h"

#include <future>

#include "agent/net/listener.h"
#include "base/units.h"
#include "tests/agent/net/certificate.h"
#include "tests/support/errors.h"

namespace mayfly::api::cli {
namespace {

agent::Task<> echo_connection(agent::Stream stream) { co_await agent::copy_stream(stream, stream); }

class TlsConnection : public testing::Test {
 protected:
  /// Runs `client` on a thread, while the loop echoes.
  void with_server(const std::function<void()>& client) {
    base::Pipe running = base::make_pipe();
    auto done = std::async(std::launch::async, [&] {
      const base::Fd closed_at_the_end = std::move(running.writer);
      client();
    });
    agent::run_loop(agent::first_of(agent::until_readable(running.reader),
                                    listener.serve(echo_connection, std::nullopt)));
    done.get();
  }

  void open(const std::string& host, const Trust& trust) {
    std::string why_not;
    const agent::ServerUrl url{.is_https = true, .server = {host, listener.port()}};
    EXPECT_TRUE(connection.open(url, trust, why_not)) << why_not;
  }

  const tests::CertificateFiles files;
  agent::Listener listener{"127.0.0.1:0", agent::TlsServer(files.certificate, files.key)};
  Connection connection;
};

TEST_F(TlsConnection, IsReadByOneThreadWhileAnotherWrites) {
  with_server([&] {
    open("localhost", {.ca_file = files.certificate});
    EXPECT_FALSE(connection.is_stale());
    const std::string sent(16 * base::kMiB, 'x');
    auto written = std::async(std::launch::async, [&] { return connection.write(sent); });
    std::string echoed;
    for (std::string_view piece = "?"; !piece.empty() && echoed.size() < sent.size();) {
      echoed += piece = connection.read();
    }
    EXPECT_TRUE(written.get() && echoed == sent);
    connection.hang_up();
    EXPECT_TRUE(connection.is_stale());
  });
}

TEST_F(TlsConnection, SendsNothingToAServerThatItDoesNotTrust) {
  const tests::CertificateFiles other;
  const auto expect_refusal = [&](const char* host, const Trust& trust, const char* words) {
    EXPECT_THAT([&] { open(host, trust); },
                tests::fails_with(base::ErrorKind::kUnauthorized, words));
    EXPECT_FALSE(connection.write("a key"));
  };
  with_server([&] {
    open("127.0.0.1", {.certificate = files.certificate});
    expect_refusal("127.0.0.1", {.certificate = other.certificate}, "not the one in");
    expect_refusal("127.0.0.1", {.ca_file = files.certificate}, "address mismatch");
    expect_refusal("localhost", {.ca_file = other.certificate}, "cannot trust");
  });
}

}  // namespace
}  // namespace mayfly::api::cli
