// An agent's Outside, through both ends of a tunnel, to a real machine made of socket pairs.
#include "agent/async/failure.h"
#include "agent/emulated/host_calls.h"
#include "base/scope_exit.h"
#include "tests/support/errors.h"

namespace mayfly::agent::emulated {
namespace {

using Owner = ResolvedAddress::Owner;

Task<std::string> all_of(Stream& stream) {
  std::string bytes;
  for (std::string_view piece = "?"; !piece.empty(); bytes += piece) {
    piece = co_await stream.read();
  }
  co_return bytes;
}

Task<> say_and_end(Stream& stream, std::string bytes) {
  co_await stream.write(bytes);
  stream.shut_down(SHUT_WR);
}

Task<> greet_visitor(Stream stream) {
  co_await say_and_end(stream, "welcome");
  co_await until_cancelled();
}

class NetworkCalls : public testing::Test {
 protected:
  void run(Task<> test) {
    run_loop(first_of(std::move(test), first_of(supervisor.run(), agent.run())));
  }

  Task<> hang() {
    ++hanging;
    changed.notify();
    const base::ScopeExit end([this] {
      --hanging;
      changed.notify();
    });
    co_await until_cancelled();
  }

  Task<> until_hanging(int count) {
    while (hanging != count) {
      co_await changed.wait();
    }
  }

  Task<> begin(const Destination& destination) {
    asked = destination.text();
    if (destination.host == "missing.example.org") {
      base::fail(base::ErrorKind::kNotFound, "there is no such name");
    }
    if (destination.host == "slow.example.org") {
      co_await hang();
    }
  }

  Task<Lookup> look_up(Destination destination) {
    co_await begin(destination);
    co_return known;
  }

  Task<base::Fd> connect(Destination destination, std::optional<Address> address) {
    co_await begin(destination);
    asked += address ? " at " + address->text() : " by proxy";
    auto [ours, theirs] = base::make_socket_pair();
    co_await server.emplace(std::move(theirs)).write("banner ");
    co_return std::move(ours);
  }

  Task<UpstreamProxy> connect_to_proxy() {
    UpstreamProxy proxy{.authorization = "Basic YTpi"};
    proxy.socket = co_await connect(site, std::nullopt);
    co_return proxy;
  }

  Task<> reach_the_proxy() {
    UpstreamProxy proxy = co_await inside.connect_to_proxy();
    EXPECT_EQ(proxy.authorization, "Basic YTpi");
    Stream client(std::move(proxy.socket));
    co_await say_and_end(*server, "of the proxy");
    const std::string heard = co_await all_of(client);
    EXPECT_EQ(heard, "banner of the proxy");
  }

  Task<> listen(std::uint16_t port, std::function<void(std::uint16_t)> listening, Service service) {
    listening(port + 1);
    co_await both(service(Stream(std::move(visit.second))), hang());
  }

  Task<> converse(std::string upload) {
    const std::optional<Address> address = Address::parse("2001:db8::1");
    base::Fd socket = co_await inside.connect(site, address);
    Stream client(std::move(socket));
    co_await say_and_end(*server, "and no more");
    const std::string heard = co_await all_of(client);
    EXPECT_EQ(heard, "banner and no more");
    std::string received;
    co_await both(say_and_end(client, upload), into(received, all_of(*server)));
    EXPECT_TRUE(received == upload);
  }

  Task<> leave_a_silent_server() {
    base::Fd socket = co_await inside.connect(site, std::nullopt);
    Stream client(std::move(socket));
    co_await say_and_end(client, "question");
    const std::string heard = co_await all_of(*server);
    EXPECT_EQ(heard, "question");
    client = Stream(base::make_socket_pair().first);
    co_await server->until_hung_up();
  }

  Task<> cancel(Task<> call) {
    co_await first_of(std::move(call), until_hanging(1));
    co_await until_hanging(0);
  }

  Task<> visit_and_close(std::uint16_t& port) {
    Stream visitor(std::move(visit.first));
    const std::function<void(std::uint16_t)> listening = [&](std::uint16_t at) { port = at; };
    const Service service = [&](Stream client) {
      EXPECT_NE(port, 0);
      return greet_visitor(std::move(client));
    };
    std::string heard;
    co_await first_of(inside.listen(8000, listening, service), into(heard, all_of(visitor)));
    EXPECT_EQ(heard, "welcome");
    co_await until_hanging(0);
  }

  const Destination site{"example.org", 443};
  Lookup known;
  std::string asked;
  std::optional<Stream> server;
  std::pair<base::Fd, base::Fd> visit = base::make_socket_pair();
  int hanging = 0;
  Signal changed;

  const Dialer machine{std::bind_front(&NetworkCalls::look_up, this),
                       std::bind_front(&NetworkCalls::connect, this),
                       std::bind_front(&NetworkCalls::listen, this),
                       std::bind_front(&NetworkCalls::connect_to_proxy, this)};
  std::pair<base::Fd, base::Fd> link = base::make_socket_pair();
  Tunnel supervisor{std::move(link.first), Tunnel::Side::kOutside, [this](Stream socket) {
                      return serve_host_call(std::move(socket), "", machine, supervisor, false);
                    }};
  Tunnel agent{std::move(link.second), Tunnel::Side::kInside, Service()};
  const Dialer inside = dialer_through(agent);
};

TEST_F(NetworkCalls, AConnectionToTheProxyArrivesWithItsLogin) { run(reach_the_proxy()); }

TEST_F(NetworkCalls, ALookupArrivesWithItsOwners) {
  known = {{{*Address::parse("2001:db8::1"), Owner::kOther},
            {*Address::parse("127.0.0.1"), Owner::kAgent}},
           true};
  Lookup lookup;
  run(into(lookup, inside.look_up(site)));
  EXPECT_EQ(asked, "example.org:443");
  EXPECT_TRUE(lookup.by_proxy);
  ASSERT_EQ(lookup.found.size(), 2);
  for (const std::size_t i : {0, 1}) {
    EXPECT_EQ(lookup.found[i].address, known.found[i].address);
    EXPECT_EQ(lookup.found[i].owner, known.found[i].owner);
  }
}

TEST_F(NetworkCalls, AFailureKeepsItsKindAndItsWords) {
  base::Fd socket;
  EXPECT_THAT([&] { run(into(socket, inside.connect({"missing.example.org", 80}, {}))); },
              tests::fails_with(base::ErrorKind::kNotFound, "there is no such name"));
}

TEST_F(NetworkCalls, TheSupervisorRefusesAHostThatIsNotAName) {
  base::Fd socket;
  EXPECT_THAT([&] { run(into(socket, inside.connect({"a\r\nb: c", 80}, {}))); },
              tests::fails_with(base::ErrorKind::kInvalid, "neither a name"));
  EXPECT_EQ(asked, "");
}

TEST_F(NetworkCalls, AServerMaySpeakFirstAndStopFirst) {
  run(converse(std::string(3 * base::kMiB, 'x')));
  EXPECT_EQ(asked, "example.org:443 at 2001:db8::1");
}

TEST_F(NetworkCalls, AClientThatClosesAfterItsLastByteStillFreesTheServersSocket) {
  run(leave_a_silent_server());
  EXPECT_EQ(asked, "example.org:443 by proxy");
}

TEST_F(NetworkCalls, CancellingALookupOrAConnectionCancelsItOutside) {
  Lookup lookup;
  base::Fd socket;
  const Destination slow{"slow.example.org", 80};
  const auto one_then_other = [](Task<> one, Task<> other) -> Task<> {
    co_await std::move(one);
    co_await std::move(other);
  };
  run(one_then_other(cancel(into(lookup, inside.look_up(slow))),
                     cancel(into(socket, inside.connect(slow, {})))));
  EXPECT_EQ(hanging, 0);
  EXPECT_FALSE(socket);
}

TEST_F(NetworkCalls, AListenerTellsItsPortBeforeItsFirstVisitorAndClosesWhenCancelled) {
  std::uint16_t port = 0;
  run(visit_and_close(port));
  EXPECT_EQ(port, 8001);
}

}  // namespace
}  // namespace mayfly::agent::emulated
