// The DNS server, the proxy and every server here are the test's own, on loopback.
#include <ifaddrs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <cstdlib>

#include "agent/gateway/dns.h"
#include "agent/gateway/host_dialer.h"
#include "agent/gateway/host_proxy.h"
#include "agent/net/dial.h"
#include "agent/net/listener.h"
#include "agent/net/stream.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

struct LoopbackPort {
  explicit LoopbackPort(int type) : socket(::socket(AF_INET, type | SOCK_CLOEXEC, 0)) {
    sockaddr_in local{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(local);
    base::check(::bind(socket.get(), reinterpret_cast<sockaddr*>(&local), size), "cannot bind");
    ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&local), &size);
    port = ntohs(local.sin_port);
  }

  std::string text() const { return fmt::format("127.0.0.1:{}", port); }

  base::Fd socket;
  std::uint16_t port = 0;
};

class ThisMachine : public testing::Test {
 public:
  ThisMachine() {
    forget_proxy();
    ::listen(server.socket.get(), 8);
    dns_server = dns.text();
  }
  ~ThisMachine() override { forget_proxy(); }

  static void forget_proxy() {
    for (const char* name : {"https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY", "LOCALDOMAIN"}) {
      ::unsetenv(name);
    }
  }

  template <typename T>
  T finish(Task<T> task) {
    T result;
    run_loop(first_of(into(result, std::move(task)), both(serve_dns(), serve_tcp())));
    return result;
  }

  Lookup look_up(const std::string& host, std::uint16_t port = 443) {
    return finish(host_dialer(rules, dns_server).look_up({host, port}));
  }

  base::Fd connect_by_proxy() {
    return finish(host_dialer(rules, dns_server).connect({"far.test", 22}, {}));
  }

  Task<> serve_dns() {
    while (true) {
      co_await until_readable(dns.socket);
      answer_query();
    }
  }

  void answer_query() {
    std::array<char, 512> packet{};
    sockaddr sender{};
    socklen_t size = sizeof(sender);
    const std::size_t count = base::check(
        ::recvfrom(dns.socket.get(), packet.data(), packet.size(), 0, &sender, &size), "no query");
    const auto question = gateway::read_question({packet.data(), count}).value();
    asked.push_back(question.name);
    if (question.wants_ipv4 ? ipv4_queries_to_lose-- > 0 : loses_other_queries) {
      return;
    }
    const std::string reply =
        question.name == "app.test" ? gateway::answer(question, app) : gateway::deny(question);
    ::sendto(dns.socket.get(), reply.data(), reply.size(), 0, &sender, size);
  }

  /// Hears a request's head, sends `replies` a moment apart, and hangs up.
  Task<> serve_tcp() {
    while (true) {
      co_await until_readable(server.socket);
      Stream client(base::Fd(::accept4(server.socket.get(), nullptr, nullptr, SOCK_CLOEXEC)));
      heard = co_await client.read();
      for (const std::string& reply : replies) {
        co_await client.write(reply);
        co_await sleep_for(std::chrono::milliseconds(2));
      }
    }
  }

  static Task<std::string> first_bytes(base::Fd socket) {
    Stream stream(std::move(socket));
    const std::string_view bytes = co_await stream.read();
    co_return std::string(bytes);
  }

  static Task<> greet(Stream stream) { co_await stream.write("hello"); }

  /// Visits a preview while it listens.
  Task<> visit(const std::uint16_t& port, Lookup& lookup, std::string& greeting) {
    const Dialer dialer = host_dialer(rules, dns_server);
    while (port == 0) {
      co_await sleep_for(std::chrono::milliseconds(1));
    }
    const Destination preview{std::string(gateway::kHostName), port};
    lookup = co_await dialer.look_up(preview);
    const std::optional<Address> address = lookup.found.at(0).address;
    base::Fd socket = co_await dialer.connect(preview, address);
    greeting = co_await first_bytes(std::move(socket));
  }

  const Address loopback = Address::from_v4(INADDR_LOOPBACK);
  LoopbackPort dns{SOCK_DGRAM};
  LoopbackPort server{SOCK_STREAM};
  gateway::HostRules rules;
  std::string dns_server;
  Address app = Address::from_v4(INADDR_LOOPBACK + 4);
  int ipv4_queries_to_lose = 0;
  bool loses_other_queries = false;
  std::vector<std::string> asked;
  std::string heard;
  std::vector<std::string> replies;
};

TEST_F(ThisMachine, ResolvesANameAnewEachTime) {
  EXPECT_THAT(look_up("app.test").found,
              testing::ElementsAre(testing::FieldsAre(app, ResolvedAddress::Owner::kHost)));
  app = loopback;
  const Lookup lookup = look_up("app.test");
  EXPECT_EQ(lookup.found.at(0).address, loopback);
  EXPECT_FALSE(lookup.by_proxy);
}

TEST_F(ThisMachine, TriesNoSearchDomain) {
  ::setenv("LOCALDOMAIN", "test", 1);
  EXPECT_THAT([&] { look_up("app"); },
              tests::fails_with(base::ErrorKind::kNotFound, "look up app"));
  EXPECT_THAT(asked, testing::ElementsAre("app", "app"));
}

TEST_F(ThisMachine, AsksNobodyAboutAddressesAndAddedHosts) {
  rules.added_hosts["db.test"] = app;
  EXPECT_EQ(look_up("db.test").found.at(0).address, app);
  EXPECT_EQ(look_up("host.mayfly.internal").found.at(0).address, loopback);
  EXPECT_EQ(look_up("localhost").found.at(0).owner, ResolvedAddress::Owner::kHost);
  EXPECT_EQ(look_up("2001:db8::7").found.at(0).owner, ResolvedAddress::Owner::kOther);
  EXPECT_THAT(asked, testing::IsEmpty());
}

TEST_F(ThisMachine, AsksAgainWhenAQueryIsLost) {
  ipv4_queries_to_lose = 1;
  EXPECT_EQ(look_up("app.test").found.at(0).address, app);
}

TEST_F(ThisMachine, MakesDoWithWhatDnsHasSaidWhenTimeIsUp) {
  const auto resolve = [&] {
    return finish(resolve_host("app.test", dns.text(), std::chrono::milliseconds(500)));
  };
  loses_other_queries = true;
  EXPECT_THAT(resolve(), testing::ElementsAre(app));
  ipv4_queries_to_lose = 100;
  EXPECT_THAT(resolve, tests::fails_with(base::ErrorKind::kSystem, "app.test: Timeout"));
}

TEST_F(ThisMachine, LetsALookupBeCancelled) {
  const LoopbackPort silent(SOCK_DGRAM);
  dns_server = silent.text();
  Lookup lookup;
  EXPECT_FALSE(
      finish(within(std::chrono::milliseconds(20),
                    into(lookup, host_dialer(rules, dns_server).look_up({"app.test", 443})))));
}

TEST_F(ThisMachine, KnowsItsOwnAddressesAndWhereTheAgentListens) {
  const Listener api("127.0.0.1:0");
  ifaddrs* first = nullptr;
  ASSERT_EQ(::getifaddrs(&first), 0);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (const auto own = address_in(each->ifa_addr)) {
      EXPECT_EQ(look_up(own->text(), server.port).found.at(0).owner, ResolvedAddress::Owner::kHost);
      EXPECT_EQ(look_up(own->text(), api.port()).found.at(0).owner, ResolvedAddress::Owner::kAgent);
    }
  }
  ::freeifaddrs(first);
  EXPECT_EQ(look_up("app.test", api.port()).found.at(0).owner, ResolvedAddress::Owner::kAgent);
  EXPECT_EQ(look_up("2001:db8::7", api.port()).found.at(0).owner, ResolvedAddress::Owner::kOther);
}

TEST_F(ThisMachine, ListensElsewhereIfAPortIsTakenAndIsTheAgentOnlyMeanwhile) {
  std::uint16_t port = 0;
  Lookup lookup;
  std::string greeting;
  run_loop(first_of(host_dialer(rules, dns_server)
                        .listen(
                            server.port, [&](std::uint16_t got) { port = got; }, greet),
                    visit(port, lookup, greeting)));
  EXPECT_NE(port, server.port);
  EXPECT_EQ(greeting, "hello");
  EXPECT_EQ(lookup.found.at(0).owner, ResolvedAddress::Owner::kAgent);
  EXPECT_EQ(look_up("127.0.0.1", port).found.at(0).owner, ResolvedAddress::Owner::kHost);
}

TEST_F(ThisMachine, ConnectsToExactlyTheAddressThatItIsGiven) {
  const base::Fd socket =
      finish(host_dialer(rules, dns_server).connect({"far.test", server.port}, loopback));
  int no_delay = 0;
  socklen_t size = sizeof(no_delay);
  ::getsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &no_delay, &size);
  EXPECT_NE(no_delay, 0);
  EXPECT_NE(::fcntl(socket.get(), F_GETFL) & O_NONBLOCK, 0);
  EXPECT_THAT(asked, testing::IsEmpty());

  const LoopbackPort closed(SOCK_STREAM);
  EXPECT_THAT(
      [&] { finish(host_dialer(rules, dns_server).connect({"far.test", closed.port}, loopback)); },
      tests::fails_with(base::ErrorKind::kSystem,
                        fmt::format("far.test:{}: connection refused", closed.port)));
}

TEST_F(ThisMachine, SendsAllByTheProxyButWhatIsLocalOrExcepted) {
  ::setenv("https_proxy", server.text().c_str(), 1);
  ::setenv("no_proxy", "near.test", 1);
  rules.added_hosts["db.test"] = Address::parse("2001:db8::7").value();
  EXPECT_THAT(look_up("far.test"), testing::FieldsAre(testing::IsEmpty(), true));
  EXPECT_THAT(look_up("2001:db8::7"), testing::FieldsAre(testing::SizeIs(1), true));
  for (const char* host : {"127.0.0.1", "::1", "app.test", "db.test", "host.mayfly.internal"}) {
    EXPECT_FALSE(look_up(host).by_proxy) << host;
  }
  EXPECT_THAT([&] { look_up("near.test"); }, tests::fails_with(base::ErrorKind::kNotFound, "near"));
}

TEST_F(ThisMachine, TunnelsWithoutSwallowingTheGreetingOfAServer) {
  ::setenv("HTTPS_PROXY", fmt::format(" HTTP://me:p%40ss@{}/", server.text()).c_str(), 1);
  replies = {"HTTP/1.1 2", "00 OK\r\nVia: " + std::string(3000, 'x') + "\r\n\r",
             "\nSSH-2.0\r\n\r\n"};
  EXPECT_EQ(finish(first_bytes(connect_by_proxy())), "SSH-2.0\r\n\r\n");
  EXPECT_EQ(heard,
            "CONNECT far.test:22 HTTP/1.1\r\nHost: far.test:22\r\n"
            "Proxy-Authorization: Basic bWU6cEBzcw==\r\n\r\n");
}

TEST_F(ThisMachine, SaysHowAProxyRefusedButNotItsPassword) {
  ::setenv("HTTPS_PROXY", ("http://me:hunter2@" + server.text()).c_str(), 1);
  const std::vector<std::pair<std::string, std::string>> refusals = {
      {"HTTP/1.1 407 hunter2 is wrong\r\n\r\n", "407. Check the user"},
      {"HTTP/1.0 502 Bad Gateway\n\n", "answered 502"},
      {"HTTP/1.1 200 OK\r\n", "no HTTP reply"},
      {"HTTP/1.1 200 OK\r\n" + std::string(20000, 'x') + "\r\n\r\n", "no HTTP reply"},
      {"SSH-2.0-server\r\n\r\n", "no HTTP reply"}};
  for (const auto& [reply, words] : refusals) {
    replies = {reply};
    EXPECT_THAT([&] { connect_by_proxy(); },
                testing::ThrowsMessage<base::Error>(testing::AllOf(
                    testing::HasSubstr(words), testing::Not(testing::HasSubstr("hunter2")))));
  }
}

TEST_F(ThisMachine, TellsAProxysRuleFromItsFailureAndCanReachTheProxyItself) {
  ::setenv("HTTPS_PROXY", ("http://me:p%40ss@" + server.text()).c_str(), 1);
  replies = {"HTTP/1.1 403 Forbidden\r\n\r\n"};
  EXPECT_THAT([&] { connect_by_proxy(); }, tests::fails_with(base::ErrorKind::kForbidden, "403"));
  replies = {"HTTP/1.1 503 Service Unavailable\r\n\r\n"};
  EXPECT_THAT([&] { connect_by_proxy(); }, tests::fails_with(base::ErrorKind::kSystem, "503"));
  const UpstreamProxy proxy = finish(host_dialer(rules, dns_server).connect_to_proxy());
  EXPECT_TRUE(proxy.socket);
  EXPECT_EQ(proxy.authorization, "Basic bWU6cEBzcw==");
}

TEST_F(ThisMachine, FailsClosedWithAProxyThatCannotBeUsed) {
  for (const std::string& url : {"socks5://" + server.text(), "https://" + server.text(),
                                 server.text() + "/proxy.pac", std::string("http://me:hunter2")}) {
    ::setenv("HTTPS_PROXY", url.c_str(), 1);
    EXPECT_TRUE(look_up("far.test").by_proxy) << url;
    EXPECT_THAT([&] { connect_by_proxy(); },
                tests::fails_with(base::ErrorKind::kSystem, "HTTPS_PROXY cannot be used"));
  }
  EXPECT_EQ(heard, "");
}

TEST(HostProxy, ReadsExceptionsAsPeopleWriteThem) {
  const HostProxy proxy("proxy.test:3128",
                        "A.test, .b.test,*.c.test,,<local> d.test:8443,10.1.2.3/8,2001:db8::1");
  for (const char* host :
       {"a.test", "x.a.test", "b.test", "x.b.test", "x.c.test", "10.9.9.9", "2001:db8::1"}) {
    EXPECT_FALSE(proxy.takes({host, 443})) << host;
  }
  for (const char* host : {"xa.test", "c.test", "d.test", "11.0.0.1", "2001:db8::2"}) {
    EXPECT_TRUE(proxy.takes({host, 443})) << host;
  }
  EXPECT_FALSE(proxy.takes({"d.test", 8443}));
  EXPECT_FALSE(HostProxy("proxy.test", "*").takes({"11.0.0.1", 22}));
  EXPECT_FALSE(HostProxy(" ", "").takes({"a.test", 443}));
}

}  // namespace
}  // namespace mayfly::agent
