// The guest is a client on loopback, and the outside world is socket pairs: no address here is
// dialled.
#include "agent/gateway/gateway.h"

#include <linux/socket.h>
#include <netinet/in.h>

#include <nlohmann/json.hpp>

#include "agent/async/io_threads.h"
#include "agent/config/config.h"
#include "agent/net/stream.h"
#include "tests/agent/scratch.h"
#include "tests/support/errors.h"

namespace mayfly::agent::gateway {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

class GatewayTest : public testing::TestWithParam<unsigned> {
 public:
  GatewayTest() {
    config.state_dir = state.path();
    audit.emplace(config.state_dir / "audit", audit::Rotation(), background);
    socklen_t size = sizeof(listening_at);
    base::check(::bind(listener.get(), reinterpret_cast<sockaddr*>(&listening_at), size),
                "cannot bind");
    ::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&listening_at), &size);
    ::listen(listener.get(), 64);
    resolve_to({"127.0.0.1"});
  }

  void resolve_to(std::initializer_list<const char*> addresses) {
    lookup.found.clear();
    for (const char* each : addresses) {
      lookup.found.push_back({*Address::parse(each)});
    }
  }

  static Policy policy_blocking(std::vector<Rule> block) {
    return {.allow = {Rule::parse("127.0.0.0/8:*"), Rule::parse("[::1]:*")},
            .block = std::move(block)};
  }

  void run(Task<> steps) {
    gateway.emplace(Gateway::Parts{config.gateway,
                                   dialer,
                                   authority,
                                   *audit,
                                   "t",
                                   "sb",
                                   policy_blocking({}),
                                   {},
                                   {},
                                   0,
                                   0,
                                   &connections});
    const Denials::Collector collector(gateway->denials());
    auto [queries, resolver] = base::make_socket_pair(SOCK_DGRAM);
    run_loop(background.during(serve_and_read_records(std::move(steps), std::move(queries))));
    denied = collector.seen();
  }

  /// Connects and sends at once, as a guest can before the gateway has noticed.
  Stream guest_sends(std::string_view bytes) {
    base::Fd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    base::check(
        ::connect(socket.get(), reinterpret_cast<sockaddr*>(&listening_at), sizeof(listening_at)),
        "cannot connect");
    ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    return Stream(std::move(socket));
  }

  Task<std::string> server_hears() {
    while (servers.empty()) {
      co_await sleep_for(1ms);
    }
    const std::string_view bytes = co_await servers.back().read();
    co_return std::string(bytes);
  }

  std::vector<base::Json> records_of(std::string_view action) const {
    std::vector<base::Json> some;
    std::ranges::copy_if(records, std::back_inserter(some),
                         [&](const base::Json& each) { return each["action"] == action; });
    return some;
  }

  Task<> pass_one_message() {
    const Stream guest = guest_sends("\1 hello");
    heard = co_await server_hears();
  }

  Task<> send_and_leave() {
    guest_sends("\1 last words");
    while (lookups == 0) {
      co_await sleep_for(1ms);
    }
    co_await gateway->until_delivered();
  }

  Task<> tighten_and_wait_for_the_cut(Policy policy) {
    Stream guest = guest_sends("\1 hello");
    heard = co_await server_hears();
    gateway->set_policy(std::move(policy));
    co_await guest.read();
  }

  Task<> send_until_cut_off(std::string bytes) {
    Stream guest = guest_sends(bytes);
    co_await guest.read();
  }

  Task<> connect_until_one_is_refused() {
    const Denials::Collector collector(gateway->denials());
    std::list<Stream> guests;
    for (int i = 0; i < 16; ++i) {
      guests.push_back(guest_sends(""));
    }
    while (collector.seen().empty()) {
      co_await sleep_for(1ms);
    }
  }

  static Task<> receive(Stream& guest, std::size_t size) {
    for (std::size_t count = 1; size > 0 && count > 0; size -= count) {
      const std::string_view bytes = co_await guest.read();
      count = bytes.size();
    }
  }

  /// Of the gateway's ends of the guest's connections.
  int count_tuned_buffers() const {
    int count = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      const int socket = std::stoi(entry.path().filename());
      sockaddr_in local{};
      socklen_t size = sizeof(local);
      ::getsockname(socket, reinterpret_cast<sockaddr*>(&local), &size);
      int locks = SOCK_SNDBUF_LOCK;
      size = sizeof(locks);
      ::getsockopt(socket, SOL_SOCKET, SO_BUF_LOCK, &locks, &size);
      const bool is_ours = local.sin_family == AF_INET && local.sin_port == listening_at.sin_port;
      count += is_ours && (locks & SOCK_SNDBUF_LOCK) == 0 ? 1 : 0;
    }
    return count;
  }

  Task<> download_each(std::vector<std::size_t> sizes, std::vector<int>& tuned_buffers) {
    std::list<Stream> guests;
    for (const std::size_t size : sizes) {
      guests.push_back(guest_sends("\1"));
      while (servers.size() < guests.size()) {
        co_await sleep_for(1ms);
      }
      const std::string bytes(size, 'x');
      bool is_written = false;
      co_await both(into(is_written, servers.back().write(bytes)), receive(guests.back(), size));
      tuned_buffers.push_back(count_tuned_buffers());
    }
  }

  Task<> deny_many(Recorder& recorder, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      recorder.denied({fmt::format("{}.example.org", i)}, {.rule = "default"}, {.sent = 1});
    }
    recorder.opened({"api.example.com", 443}, {.allowed = true}, "");
    recorder.record_sums();
    co_return;
  }

  IoThreads io_threads{GetParam()};
  DraftFolder state = scratch_folder();
  Config config;
  TaskGroup background;
  std::optional<AuditLog> audit;
  Authority authority{state.path(), {}};
  base::Fd listener{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  sockaddr_in listening_at{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  Dialer dialer{.look_up = [this](Destination) { return look_up(); },
                .connect = [this](Destination, std::optional<Address> to) { return connect(to); }};
  FairShare connections{1024};
  std::optional<Gateway> gateway;

  Lookup lookup;
  int lookups = 0;
  std::string dead_address;
  std::vector<std::string> dialled;
  std::list<Stream> servers;
  std::string heard;
  std::vector<Denial> denied;
  std::vector<base::Json> records;

 private:
  Task<Lookup> look_up() {
    ++lookups;
    co_await sleep_for(20ms);
    co_return lookup;
  }

  Task<base::Fd> connect(std::optional<Address> address) {
    dialled.push_back(address ? address->text() : "proxy");
    if (dialled.back() == dead_address) {
      base::fail(base::ErrorKind::kSystem, "no answer");
    }
    auto [near, far] = base::make_socket_pair();
    base::set_nonblocking(near);
    servers.emplace_back(std::move(far));
    co_return std::move(near);
  }

  Task<> serve_and_read_records(Task<> steps, base::Fd queries) {
    const bool ended = co_await within(
        60s, first_of(gateway->serve(listener.duplicate(), std::move(queries)), std::move(steps)));
    EXPECT_TRUE(ended);
    const audit::Query query{.tenant = "t", .limit = 10'000};
    audit::Search search = co_await audit->search(query);
    while (!search.is_done()) {
      const std::vector<std::string> found = co_await audit->read(search);
      for (const std::string& record : found) {
        records.push_back(base::Json::parse(record));
      }
    }
  }
};

INSTANTIATE_TEST_SUITE_P(IoThreads, GatewayTest, testing::Values(0U, 1U));

TEST_P(GatewayTest, TriesOnlyAllowedAddressesAndThoseOfIpv4First) {
  resolve_to({"::1", "10.0.0.1", "127.0.0.2"});
  dead_address = "127.0.0.2";
  run(pass_one_message());
  EXPECT_THAT(dialled, ElementsAre("127.0.0.2", "::1"));
  EXPECT_EQ(heard, "\1 hello");
  EXPECT_EQ(records_of("egress.open").at(0)["address"], "::1");
  EXPECT_EQ(records_of("egress.close").at(0)["bytes_sent"], 7);
}

TEST_P(GatewayTest, DeliversWhatTheCodeSentJustBeforeItEnded) {
  run(send_and_leave());
  run_loop(into(heard, server_hears()));
  EXPECT_EQ(heard, "\1 last words");
}

TEST_P(GatewayTest, CutsAProxiedConnectionWhenAnyOfItsAddressesIsBlocked) {
  resolve_to({"127.0.0.2", "127.0.0.3"});
  lookup.by_proxy = true;
  run(tighten_and_wait_for_the_cut(policy_blocking({Rule::parse("127.0.0.2")})));
  EXPECT_THAT(dialled, ElementsAre("proxy"));
  EXPECT_THAT(denied.at(0).reason, HasSubstr("blocked"));
}

TEST_P(GatewayTest, ResolvesNothingForASandboxThatHasSentItsLimit) {
  config.gateway.limits.sent_bytes = 4;
  run(send_until_cut_off("\1 x"));
  EXPECT_EQ(lookups, 0);
  EXPECT_EQ(records_of("egress.deny").at(0)["rule"], "egress-sent-mib");
}

TEST_P(GatewayTest, GivesALargeBufferOnlyToLongDownloadsAndOnlyToEight) {
  const int small = 200'000;
  ::setsockopt(listener.get(), SOL_SOCKET, SO_SNDBUF, &small, sizeof(small));
  std::vector<std::size_t> sizes(10, 2 * base::kMiB);
  sizes[0] = base::kMiB;
  std::vector<int> tuned_buffers;
  run(download_each(sizes, tuned_buffers));
  EXPECT_THAT(tuned_buffers, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 8));
}

TEST_P(GatewayTest, RefusesConnectionsThatComeTooFast) {
  config.gateway.limits.connections_per_second = 1;
  run(connect_until_one_is_refused());
  EXPECT_EQ(records_of("egress.deny").at(0)["rule"], "egress-connections-per-second");
}

TEST_P(GatewayTest, RefusesConnectionsBeyondTheTenantsShareOfTheHosts) {
  std::vector<FairShare::Unit> of_other_sandboxes;
  while (FairShare::Unit unit = connections.take("t")) {
    of_other_sandboxes.push_back(std::move(unit));
  }
  run(connect_until_one_is_refused());
  EXPECT_THAT(records_of("egress.deny").at(0).dump(), HasSubstr("their share"));
}

TEST_P(GatewayTest, SumsUpAFloodOfRefusalsAndStillRecordsAConnection) {
  constexpr std::size_t kFlood = 3000;
  Recorder recorder(*audit, "t", "sb");
  run(deny_many(recorder, kFlood));

  const auto sums = records_of("egress.sum");
  EXPECT_EQ(sums.size(), Recorder::kMaxSums + 1);
  std::size_t accounted = records_of("egress.deny").size();
  for (const base::Json& sum : sums) {
    EXPECT_EQ(sum["count"], sum["bytes_sent"]);
    accounted += sum["count"].get<std::size_t>();
  }
  EXPECT_EQ(accounted, kFlood);
  EXPECT_EQ(records_of("egress.open").size(), 1);
}

}  // namespace
}  // namespace mayfly::agent::gateway
