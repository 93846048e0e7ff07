#include "agent/gateway/proxy_connection.h"

#include <atomic>
#include <csignal>
#include <latch>
#include <thread>

#include <openssl/err.h>

#include "agent/async/io_threads.h"
#include "agent/gateway/authority.h"
#include "agent/net/base64.h"
#include "agent/net/stream.h"
#include "base/file.h"
#include "base/units.h"
#include "tests/agent/gateway/hellos.h"
#include "tests/agent/gateway/peer.h"
#include "tests/agent/scratch.h"
#include "tests/support/errors.h"

namespace mayfly::agent::gateway {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using tests::Peer;
using Script = std::function<void(Peer&)>;

constexpr std::string_view kBlankLine = "\r\n\r\n";
constexpr std::string_view kNoContent = "HTTP/1.1 204 No Content\r\n\r\n";

std::string request_for(std::string_view host, std::string_view more = "") {
  return fmt::format("GET / HTTP/1.1\r\nHost: {}\r\n{}\r\n", host, more);
}

void play(const Script& script, base::Fd socket) {
  Peer peer(std::move(socket));
  script(peer);
}

void hears_nothing(Peer& server) { EXPECT_EQ(server.read(), ""); }

/// A connection to good.test, whose check refuses only bad.test.
class Carried : public testing::TestWithParam<unsigned> {
 protected:
  Carried() {
    std::signal(SIGPIPE, SIG_IGN);
    base::replace_file(public_file, public_authority.certificate_pem());
  }

  /// The server's script runs only if it is dialled. With none, it cannot be reached.
  void connect(const Script& guest, const Script& server) {
    server_script = server;
    auto [near, far] = tests::make_tcp_pair();
    const std::jthread thread(play, guest, std::move(near));
    run_loop(first_of(relay_connection(std::move(far), connection), until_readable(cancel.reader)));
    server_thread = {};
  }

  Task<base::Fd> dial() {
    ++dials;
    if (std::exchange(refuses_tunnel, false)) {
      base::fail(base::ErrorKind::kForbidden, "the host's proxy answered 403");
    }
    if (!server_script) {
      base::fail(base::ErrorKind::kSystem, "nobody listens");
    }
    auto [near, far] = over_unix_socket ? base::make_socket_pair() : tests::make_tcp_pair();
    server_thread = std::jthread(play, server_script, std::move(far));
    co_return std::move(near);
  }

  Task<UpstreamProxy> dial_proxy() {
    UpstreamProxy proxy{.authorization = "Basic bWU6cEBzcw=="};
    proxy.socket = co_await dial();
    co_return proxy;
  }

  /// The server's script plays a proxy that opens no tunnel.
  void connect_by_proxy(const Script& guest, const Script& proxy) {
    refuses_tunnel = true;
    connection.may_forward = [] { return true; };
    connection.dial_proxy = [this] { return dial_proxy(); };
    connect(guest, proxy);
  }

  void check(std::string_view host) {
    presented.emplace_back(host);
    if (host == "bad.test") {
      base::fail(base::ErrorKind::kForbidden, "not bad.test");
    }
  }

  void count(std::size_t out, std::size_t back) {
    if (sent + out > may_send) {
      base::fail(base::ErrorKind::kForbidden, "too much");
    }
    sent += out;
    received += back;
  }

  void give_secret() {
    connection.secrets = {{"TOKEN", "hunter2"}};
    base::replace_file(gateway_file, authority.certificate());
  }

  /// As strict as Python 3.13 is.
  static std::shared_ptr<SSL> client(const Path& trusted, const std::string& name = "good.test") {
    const std::shared_ptr<SSL_CTX> context(::SSL_CTX_new(::TLS_client_method()), ::SSL_CTX_free);
    ::SSL_CTX_load_verify_file(context.get(), trusted.c_str());
    std::shared_ptr<SSL> ssl(::SSL_new(context.get()), ::SSL_free);
    ::SSL_set_verify(ssl.get(), SSL_VERIFY_PEER, nullptr);
    ::X509_VERIFY_PARAM_set_flags(::SSL_get0_param(ssl.get()), X509_V_FLAG_X509_STRICT);
    ::SSL_set1_host(ssl.get(), name.c_str());
    SSL_set_tlsext_host_name(ssl.get(), name.c_str());
    ::SSL_set_alpn_protos(ssl.get(), reinterpret_cast<const unsigned char*>("\2h2\10http/1.1"), 12);
    ::SSL_set_connect_state(ssl.get());
    return ssl;
  }

  static std::shared_ptr<SSL> server_as(const Identity& identity) {
    const std::shared_ptr<SSL_CTX> context(::SSL_CTX_new(::TLS_server_method()), ::SSL_CTX_free);
    std::shared_ptr<SSL> ssl(::SSL_new(context.get()), ::SSL_free);
    ::SSL_use_cert_and_key(ssl.get(), identity.certificate.get(), identity.key.get(), nullptr, 1);
    // No client offers a key for this group at first, so each is asked for a second hello.
    SSL_set1_groups_list(ssl.get(), "P-256");
    ::SSL_set_accept_state(ssl.get());
    return ssl;
  }

  const IoThreads io_threads{GetParam()};
  const DraftFolder folder = scratch_folder();
  const Path public_file = folder.path() / "public.pem";
  const Path gateway_file = folder.path() / "gateway.pem";
  const Identity public_authority = Identity::make_authority();
  const Identity real_server = public_authority.issue("good.test");
  Authority authority{folder.path(), public_file};
  ProxyConnection connection{
      .dial = [this] { return dial(); },
      .check = [this](std::string_view host) { check(host); },
      .count = [this](std::size_t out, std::size_t back) { count(out, back); },
      .refused = [this](const base::Error& why) { refusals.emplace_back(why.what()); },
      .destination = {"good.test", 443},
      .authority = authority};
  const base::Pipe cancel = base::make_pipe();
  bool over_unix_socket = false;
  bool refuses_tunnel = false;
  std::size_t may_send = SIZE_MAX;

  Script server_script;
  std::jthread server_thread;
  std::atomic<int> dials = 0;
  std::vector<std::string> presented;
  std::vector<std::string> refusals;
  std::size_t sent = 0;
  std::size_t received = 0;
};

INSTANTIATE_TEST_SUITE_P(IoThreads, Carried, testing::Values(0U, 1U));

TEST_P(Carried, BytesGoBothWaysAndEitherSideMayEndFirst) {
  const std::string block = base::random_hex(2 * base::kMiB);
  const Script speaks = [&](Peer& peer) {
    peer.write(block);
    peer.end();
    EXPECT_TRUE(peer.read() == block + "!");
    EXPECT_FALSE(peer.was_reset());
  };
  const Script answers = [](Peer& peer) { peer.write(peer.read() + "!"); };
  connect(speaks, answers);
  over_unix_socket = true;
  connection.destination.port = 22;
  connect(answers, speaks);
  EXPECT_EQ(sent, 2 * block.size() + 1);
  EXPECT_EQ(received, sent);
  EXPECT_THAT(refusals, ElementsAre());
}

TEST_P(Carried, ARequestIsCheckedEvenIfItComesSlowlyAfterTheDial) {
  connection.destination.port = 8080;
  std::latch heard(1);
  connect(
      [&](Peer& guest) {
        guest.write("GE");
        heard.wait();
        guest.write(request_for("bad.test").substr(2));
        EXPECT_THAT(guest.read(), StartsWith("HTTP/1.1 403"));
      },
      [&](Peer& server) {
        EXPECT_EQ(server.read("GE"), "GE");
        heard.count_down();
        hears_nothing(server);
        EXPECT_TRUE(server.was_reset());
      });
}

TEST_P(Carried, AnotherNameIsRefusedInTheGuestsProtocolWithNoDial) {
  connect(
      [](Peer& guest) {
        guest.write(request_for("bad.test") + std::string(base::kMiB, 'x'));
        EXPECT_THAT(guest.read(), AllOf(StartsWith("HTTP/1.1 403"), HasSubstr("not bad.test")));
      },
      hears_nothing);
  connect(
      [&](Peer& guest) {
        EXPECT_FALSE(guest.secure(client(public_file, "bad.test")));
        EXPECT_EQ(ERR_GET_REASON(::ERR_peek_error()), SSL_R_TLSV1_ALERT_ACCESS_DENIED);
      },
      hears_nothing);
  EXPECT_EQ(dials, 0);
  EXPECT_THAT(refusals, ElementsAre("not bad.test", "not bad.test"));
}

TEST_P(Carried, AServerThatCannotBeReachedIsA502) {
  connect(
      [](Peer& guest) {
        guest.write(request_for("good.test"));
        EXPECT_THAT(guest.read(), AllOf(StartsWith("HTTP/1.1 502"), HasSubstr("nobody listens")));
      },
      nullptr);
}

TEST_P(Carried, PlainHttpGetsNoSecretAndCanWaitForContinue) {
  give_secret();
  const std::string head = request_for(
      "good.test",
      "Expect: 100-continue\r\nContent-Length: 4\r\nKey: " + placeholder_for("TOKEN") + "\r\n");
  connect(
      [&](Peer& guest) {
        guest.write(head);
        EXPECT_THAT(guest.read(kBlankLine), StartsWith("HTTP/1.1 100"));
        guest.write("body");
        EXPECT_EQ(guest.read(kBlankLine), kNoContent);
        guest.write(request_for("bad.test"));
        EXPECT_THAT(guest.read(), StartsWith("HTTP/1.1 403"));
      },
      [&](Peer& server) {
        EXPECT_EQ(server.read(kBlankLine), head);
        server.write("HTTP/1.1 100 Continue\r\n\r\n");
        EXPECT_EQ(server.read("body"), "body");
        server.write(kNoContent);
        hears_nothing(server);
      });
}

TEST_P(Carried, FramesSentEarlyWaitForTheUpgrade) {
  const std::string head = request_for("good.test", "Upgrade: websocket\r\n");
  connect(
      [&](Peer& guest) {
        guest.write(head + "frame\n");
        EXPECT_EQ(guest.read(), "HTTP/1.1 101 Yes\r\n\r\nframe\n");
      },
      [&](Peer& server) {
        EXPECT_EQ(server.read(kBlankLine), head);
        server.write("HTTP/1.1 101 Yes\r\n\r\n");
        server.write(server.read("frame\n"));
      });
}

TEST_P(Carried, AResetOrACancellationOrALimitIsSeenAsAReset) {
  const Script is_reset = [](Peer& peer) {
    peer.read();
    EXPECT_TRUE(peer.was_reset());
  };
  const Script greets = [&](Peer& guest) {
    guest.write("hello");
    is_reset(guest);
  };
  connect(greets, [](Peer& server) {
    server.read("hello");
    server.reset();
  });
  may_send = sent;
  connect(greets, is_reset);
  may_send = SIZE_MAX;
  connect(greets, [&](Peer& server) {
    server.read("hello");
    base::write_all(cancel.writer.get(), "x", "the pipe");
    is_reset(server);
  });
  EXPECT_THAT(refusals, ElementsAre("too much"));
}

TEST_P(Carried, ALongUploadStopsAtItsLimitAndLeavesNothingForTheNextConnection) {
  const std::string block = '\1' + base::random_hex(2 * base::kMiB);
  may_send = 1'500'000;
  std::string heard;
  connect([&](Peer& guest) { guest.write(block); }, [&](Peer& server) { heard = server.read(); });
  EXPECT_THAT(refusals, ElementsAre("too much"));
  EXPECT_LE(heard.size(), sent);
  EXPECT_TRUE(block.starts_with(heard));

  may_send = SIZE_MAX;
  connect(
      [&](Peer& guest) {
        guest.write(block);
        guest.end();
        guest.read();
      },
      [&](Peer& server) { EXPECT_TRUE(server.read() == block); });
}

TEST_P(Carried, AResetInALongDownloadIsSeenAsAReset) {
  const std::string block = base::random_hex(2 * base::kMiB);
  connect(
      [&](Peer& guest) {
        guest.write("\1");
        EXPECT_TRUE(block.starts_with(guest.read()));
        EXPECT_TRUE(guest.was_reset());
      },
      [&](Peer& server) {
        server.write(block);
        server.reset();
      });
}

TEST_P(Carried, ARequestIsStillCheckedAndRefusedInWordsAfterLongReplies) {
  const std::string body = base::random_hex(2 * base::kMiB) + "!";
  const std::string reply =
      fmt::format("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{}", body.size(), body);
  connect(
      [&](Peer& guest) {
        for (int i = 0; i < 2; ++i) {
          guest.write(request_for("good.test"));
          EXPECT_TRUE(guest.read("!") == reply);
        }
        guest.write(request_for("bad.test"));
        EXPECT_THAT(guest.read(), StartsWith("HTTP/1.1 403"));
      },
      [&](Peer& server) {
        for (int i = 0; i < 2; ++i) {
          server.read(kBlankLine);
          server.write(reply);
        }
        hears_nothing(server);
      });
  EXPECT_EQ(received, 2 * reply.size());
}

TEST_P(Carried, TlsWithNoSecretReachesTheRealServer) {
  connect(
      [&](Peer& guest) {
        ASSERT_TRUE(guest.secure(client(public_file)));
        guest.write("hello");
        EXPECT_EQ(guest.read(), "hello");
      },
      [&](Peer& server) {
        ASSERT_TRUE(server.secure(server_as(real_server)));
        server.write(server.read("hello"));
        server.end();
      });
  EXPECT_THAT(presented, ElementsAre("good.test", "good.test"));
}

TEST_P(Carried, TheRealServerGetsTheSecretInEveryRequestForItself) {
  give_secret();
  const std::string placeholder = placeholder_for("TOKEN");
  const std::string body = base::random_hex(base::kMiB) + placeholder;
  const auto upload = [&](const std::string& key) {
    return request_for("Good.Test:443",
                       fmt::format("Key: {}\r\nContent-Length: {}\r\n", key, body.size())) +
           body;
  };
  const auto login = [](const std::string& key) {
    return request_for("good.test", "Authorization: Basic " + to_base64("git:" + key) + "\r\n");
  };
  for (const int version : {TLS1_2_VERSION, TLS1_3_VERSION}) {
    connect(
        [&](Peer& guest) {
          const std::shared_ptr<SSL> session = client(gateway_file);
          SSL_set_max_proto_version(session.get(), version);
          ASSERT_TRUE(guest.secure(session));
          const unsigned char* protocol = nullptr;
          unsigned size = 0;
          ::SSL_get0_alpn_selected(guest.session(), &protocol, &size);
          EXPECT_EQ(std::string(protocol, protocol + size), "http/1.1");
          for (const std::string& request : {upload(placeholder), login(placeholder)}) {
            guest.write(request);
            EXPECT_EQ(guest.read(kBlankLine), kNoContent);
          }
          guest.write(request_for("other.test", "Key: " + placeholder + "\r\n"));
          EXPECT_THAT(guest.read(), AllOf(StartsWith("HTTP/1.1 403"), HasSubstr("other.test")));
        },
        [&](Peer& server) {
          ASSERT_TRUE(server.secure(server_as(real_server)));
          EXPECT_STREQ(::SSL_get_servername(server.session(), TLSEXT_NAMETYPE_host_name),
                       "good.test");
          EXPECT_TRUE(server.read(placeholder) == upload("hunter2"));
          server.write(kNoContent);
          EXPECT_EQ(server.read(kBlankLine), login("hunter2"));
          server.write(kNoContent);
          hears_nothing(server);
        });
  }
}

TEST_P(Carried, AStreamThatRepeatsTheSecretArrivesAsItIsSentWithThePlaceholder) {
  give_secret();
  const std::string placeholder = placeholder_for("TOKEN");
  connect(
      [&](Peer& guest) {
        ASSERT_TRUE(guest.secure(client(gateway_file)));
        guest.write(request_for("good.test", "Key: " + placeholder + "\r\n"));
        EXPECT_EQ(guest.read("so far "),
                  "HTTP/1.1 200 OK\r\nKey: " + placeholder + "\r\n\r\nso far ");
        guest.write(request_for("good.test"));
        EXPECT_EQ(guest.read(), placeholder + " hunt");
      },
      [&](Peer& server) {
        ASSERT_TRUE(server.secure(server_as(real_server)));
        server.read(kBlankLine);
        server.write("HTTP/1.1 200 OK\r\nKey: hunter2\r\n\r\nso far hun");
        // The rest is sent only once the guest has had the start.
        server.read(kBlankLine);
        server.write("ter2 hunt");
        server.end();
      });
}

TEST_P(Carried, AReplyThatCannotBeSearchedIsA502) {
  give_secret();
  connect(
      [&](Peer& guest) {
        ASSERT_TRUE(guest.secure(client(gateway_file)));
        guest.write(request_for("good.test"));
        EXPECT_THAT(guest.read(), AllOf(StartsWith("HTTP/1.1 502"), HasSubstr("Content-Encoding")));
      },
      [&](Peer& server) {
        ASSERT_TRUE(server.secure(server_as(real_server)));
        server.read(kBlankLine);
        server.write("HTTP/1.1 200 OK\r\nContent-Encoding: lz4\r\n\r\n");
        hears_nothing(server);
      });
}

TEST_P(Carried, PlainHttpIsForwardedByAProxyThatOpensNoTunnelAndItsPasswordStaysHidden) {
  connection.destination.port = 80;
  for (const std::string target : {"/a?b", "http://other.test:1/a?b"}) {
    const std::string request = "GET " + target +
                                " HTTP/1.1\r\nHost: good.test\r\nUpgrade: websocket\r\n"
                                "Proxy-Authorization: mine\r\n\r\n";
    const std::string masked = "HTTP/1.1 503 No\r\n\r\nBasic%20hidden";
    connect_by_proxy(
        [&](Peer& guest) {
          guest.write(request);
          EXPECT_EQ(guest.read(), masked);
        },
        [&](Peer& proxy) {
          EXPECT_EQ(proxy.read(kBlankLine),
                    "GET http://good.test/a?b HTTP/1.1\r\nHost: good.test\r\nConnection: close\r\n"
                    "Proxy-Authorization: Basic bWU6cEBzcw==\r\n\r\n");
          proxy.write("HTTP/1.1 503 No\r\n\r\nBasic%20bWU6cEBzcw%3D%3D");
        });
    EXPECT_EQ(std::exchange(sent, 0), request.size());
    EXPECT_EQ(std::exchange(received, 0), masked.size());
  }
  EXPECT_THAT(refusals, ElementsAre());
}

TEST_P(Carried, NothingElseIsForwardedAndLeastOfAllARequestWithASecret) {
  connect_by_proxy(
      [](Peer& guest) {
        guest.write("SSH-2.0\r\n");
        EXPECT_EQ(guest.read(), "");
      },
      hears_nothing);
  give_secret();
  connect_by_proxy(
      [&](Peer& guest) {
        ASSERT_TRUE(guest.secure(client(gateway_file)));
        guest.write(request_for("good.test", "Key: " + placeholder_for("TOKEN") + "\r\n"));
        EXPECT_THAT(guest.read(), AllOf(StartsWith("HTTP/1.1 502"), HasSubstr("answered 403")));
      },
      hears_nothing);
  EXPECT_EQ(dials, 2);
  EXPECT_EQ(sent, 0);
}

TEST_P(Carried, TlsThatStartsAfterTheDialIsTerminatedTooAndOtherProtocolsInItGetNoSecret) {
  give_secret();
  connection.destination.port = 8443;
  const std::string line = "AUTH " + placeholder_for("TOKEN") + "\r\n";
  std::latch dialled(1);
  connect(
      [&](Peer& guest) {
        dialled.wait();
        ASSERT_TRUE(guest.secure(client(gateway_file)));
        guest.write(line);
        guest.end();
        EXPECT_EQ(guest.read(), line);
        EXPECT_TRUE(::SSL_get_shutdown(guest.session()) & SSL_RECEIVED_SHUTDOWN);
      },
      [&](Peer& server) {
        dialled.count_down();
        ASSERT_TRUE(server.secure(server_as(real_server)));
        server.write(server.read());
        server.end();
      });
  EXPECT_EQ(dials, 1);
}

TEST_P(Carried, AnImpostorGetsNoRequest) {
  give_secret();
  for (const Identity& impostor :
       {public_authority.issue("other.test"), Identity::make_authority().issue("good.test")}) {
    connect(
        [&](Peer& guest) {
          ASSERT_TRUE(guest.secure(client(gateway_file)));
          guest.write(request_for("good.test", "Key: " + placeholder_for("TOKEN") + "\r\n"));
          EXPECT_THAT(guest.read(), AllOf(StartsWith("HTTP/1.1 502"), HasSubstr("cannot verify")));
        },
        [&](Peer& server) { EXPECT_FALSE(server.secure(server_as(impostor))); });
  }
  EXPECT_THAT(refusals, ElementsAre(HasSubstr("hostname mismatch"), HasSubstr("issuer")));
  EXPECT_EQ(sent, 0);
}

TEST_P(Carried, AProgramThatDoesNotTrustTheGatewayIsReportedWithTheRemedy) {
  give_secret();
  connect([&](Peer& guest) { EXPECT_FALSE(guest.secure(client(public_file))); }, hears_nothing);
  EXPECT_THAT(refusals, ElementsAre(HasSubstr("SSL_CERT_FILE")));
  EXPECT_EQ(dials, 0);
}

TEST(TurnedAway, AGuestIsToldInItsOwnProtocolOrElseReset) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {request_for("good.test"), "mayfly: no rule\n"},
      {tests::hello_for("good.test"), "\2\2\x31"},
      {"SSH-2.0\r\n", ""},
      {"", ""}};
  for (const auto& each : cases) {
    auto [near, far] = tests::make_tcp_pair();
    const Script script = [&](Peer& guest) {
      guest.write(each.first);
      EXPECT_THAT(guest.read(), testing::EndsWith(each.second));
      EXPECT_EQ(guest.was_reset(), each.second.empty());
    };
    const std::jthread thread(play, script, std::move(near));
    run_loop(refuse_connection(std::move(far), "no rule"));
  }
}

}  // namespace
}  // namespace mayfly::agent::gateway
