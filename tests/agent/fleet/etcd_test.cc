// The registry against real etcd members on loopback.

#include <csignal>
#include <list>

#include <nlohmann/json.hpp>

#include "agent/fleet/registry.h"
#include "agent/net/base64.h"
#include "tests/agent/loopback_http.h"
#include "tests/agent/scratch.h"

namespace mayfly::agent::fleet {
namespace {

using namespace std::chrono_literals;

class EtcdCluster : public testing::Test {
 public:
  struct Host {
    Host(std::vector<ServerUrl> members, HttpClient& client, EtcdLogin login = {})
        : etcd(std::move(members), std::move(login), client), registry(etcd, "the fleet's key") {}

    /// As a fleet's session, it fails if the watch is lost.
    Task<> during(Task<> task) {
      const std::function<void()> check = [] {};
      co_await registry.load(check);
      co_await first_of(std::move(task), registry.watch(check));
    }

    Task<> add(std::string id, LeaseId lease = 0) {
      Registry::Update change(registry);
      change.if_unchanged("test", id).put("test", id, "{}", lease);
      const bool is_added = co_await registry.commit(change);
      EXPECT_TRUE(is_added) << id;
    }

    Task<> until_it_sees(std::string id) const {
      while (registry.find("test", id) == nullptr) {
        co_await sleep_for(10ms);
      }
    }

    Etcd etcd;
    Registry registry;
  };

  /// The leader comes last.
  void start(std::size_t count) {
    std::vector<std::string> free_urls;
    for (std::list<Listener> taken; taken.size() < 2 * count;) {
      free_urls.push_back(taken.emplace_back("127.0.0.1:0").url());
    }
    std::string cluster;
    for (std::size_t i = 0; i < count; ++i) {
      cluster += fmt::format("{}m{}={}", i == 0 ? "" : ",", i, free_urls[count + i]);
    }
    for (std::size_t i = 0; i < count; ++i) {
      const std::string name = fmt::format("m{}", i);
      const std::string& peers = free_urls[count + i];
      const base::Command command{
          .argv = {"etcd", "--name", name, "--data-dir", folder.path() / name, "--initial-cluster",
                   cluster, "--listen-client-urls", free_urls[i], "--advertise-client-urls",
                   free_urls[i], "--listen-peer-urls", peers, "--initial-advertise-peer-urls",
                   peers, "--bcrypt-cost", "4"},
          .env = std::vector<std::string>()};
      urls.push_back(ServerUrl::parse(free_urls[i], "etcd"));
      processes.try_emplace(urls.back().text(), command);
    }
    run_loop(put_leader_last());
  }

  Task<> put_leader_last() {
    std::vector<ServerUrl> sorted;
    for (const Clock::time_point give_up = Clock::now() + 2min; sorted.size() < urls.size();) {
      try {
        const ServerUrl& url = urls[sorted.size()];
        EtcdGateway member(std::vector(1, url), {}, http.client);
        const base::Value status = co_await member.call("/v3/maintenance/status", "{}");
        const bool leads = status["leader"].string() == status["header"]["member_id"].string();
        sorted.insert(leads ? sorted.end() : sorted.begin(), url);
      } catch (const base::Error&) {
        if (Clock::now() > give_up) {
          throw;
        }
      }
      co_await sleep_for(50ms);
    }
    urls = sorted;
  }

  void administer(const char* route, const base::Json& body) {
    EtcdGateway gateway(urls, {"root", "root's"}, http.client);
    run_loop(administer(gateway, route, base::to_json_text(body)));
  }

  static Task<> administer(EtcdGateway& gateway, const char* route, std::string body) {
    co_await gateway.call(route, std::move(body));
  }

  /// The first member is the one that the host has used so far.
  Task<> go_on_without_first(Host& host, Host& other, bool asks_first) {
    const LeaseId lease = co_await host.etcd.grant(10s);
    co_await host.add("leased", lease);
    processes.at(urls.front().text()).signal(SIGSTOP);
    if (asks_first) {
      co_await host.add("own");
    }
    co_await other.during(other.add("news"));
    co_await host.until_it_sees("news");
    co_await host.etcd.renew(lease);
    co_await host.registry.catch_up();
    EXPECT_NE(host.registry.find("test", "leased"), nullptr);
  }

  void expect_no_trouble_without_first(bool asks_first) {
    Host host(urls, http.client);
    Host other({urls.begin() + 1, urls.end()}, http.client);
    run_loop(host.during(go_on_without_first(host, other, asks_first)));
  }

  /// Passes a request on. The reply to the first transaction is lost.
  Task<HttpReply> relay(Head head, std::string body) {
    const HttpRequest request{"POST", head.target, "", std::move(body)};
    HttpReply reply = co_await http.client.ask(urls[0], request, 1min);
    if (request.target.ends_with("txn") && lost.empty()) {
      lost = request.body;
      reply.status = 502;
    }
    co_return reply;
  }

  static Task<> commit(Etcd& etcd, Transaction transaction, Etcd::CommitResult& outcome) {
    outcome = co_await etcd.commit(transaction);
  }

  DraftFolder folder = scratch_folder();
  LoopbackHttp http;
  std::vector<ServerUrl> urls;
  std::map<std::string, base::Process> processes;
  std::string lost;
};

TEST_F(EtcdCluster, AStoppedFollowerCostsNoLeaseWatchOrRequest) {
  start(3);
  expect_no_trouble_without_first(true);
}

TEST_F(EtcdCluster, AWatchLeavesAStoppedFollowerThoughItsHostAsksForNothing) {
  start(3);
  expect_no_trouble_without_first(false);
}

TEST_F(EtcdCluster, AStoppedLeaderCostsNoneEither) {
  start(3);
  std::ranges::reverse(urls);
  expect_no_trouble_without_first(true);
}

TEST_F(EtcdCluster, ATransactionHappensOnceHoweverOftenAndLateItArrives) {
  start(1);
  Etcd etcd({http.url(), http.url()}, {}, http.client);
  Etcd direct(urls, {}, http.client);
  Etcd::CommitResult made;
  const Transaction make{.conditions = {{"key", 0}}, .writes = {{"key", "value"}}};
  http.run(commit(etcd, make, made), std::bind_front(&EtcdCluster::relay, this));
  Revision changed = 0;
  run_loop(into(changed, direct.last_change_of("key")));
  EXPECT_TRUE(made.succeeded);
  EXPECT_EQ(made.revision, changed);

  Etcd::CommitResult again;
  run_loop(commit(direct, make, again));
  EXPECT_FALSE(again.succeeded);
  run_loop(commit(direct, {.writes = {{"key"}}}, again));
  administer("/v3/kv/txn", base::Json::parse(lost));
  run_loop(into(changed, direct.last_change_of("key")));
  EXPECT_EQ(changed, 0U);
}

TEST_F(EtcdCluster, AWatchWhoseHistoryIsCompactedGoesOnFromANewListing) {
  start(1);
  Host host(urls, http.client);
  Host other(urls, http.client);
  run_loop(host.registry.load([] {}));
  run_loop(other.during(both(other.add("first"), other.add("second"))));
  run_loop(other.during(other.add("third")));
  administer("/v3/kv/compaction", {{"revision", other.registry.find("test", "third")->changed}});
  run_loop(first_of(host.until_it_sees("first"), host.registry.watch([] {})));
  EXPECT_EQ(host.registry.all("test").size(), 3U);
}

TEST_F(EtcdCluster, WithAuthenticationOnAUserLogsInWheneverItHasTo) {
  start(1);
  Host host(urls, http.client, {"mayfly", "pass word"});
  run_loop(host.during(host.add("before")));

  for (const auto& [name, password] : {std::pair("root", "root's"), {"mayfly", "pass word"}}) {
    administer("/v3/auth/role/add", {{"name", name}});
    administer("/v3/auth/user/add", {{"name", name}, {"password", password}});
    administer("/v3/auth/user/grant", {{"user", name}, {"role", name}});
  }
  const base::Json prefix = {{"permType", "READWRITE"},
                             {"key", to_base64("/mayfly")},
                             {"range_end", to_base64("/mayflz")}};
  administer("/v3/auth/role/grant", {{"name", "mayfly"}, {"perm", prefix}});
  administer("/v3/auth/enable", base::Json::object());
  // Here it is the watch that finds itself without a token.
  Host second(urls, http.client, {"mayfly", "pass word"});
  run_loop(second.during(second.add("news")));
  run_loop(first_of(host.until_it_sees("news"), host.registry.watch([] {})));

  // That ends the user's tokens.
  administer("/v3/auth/user/changepw", {{"name", "mayfly"}, {"password", "pass word"}});
  LeaseId lease = 0;
  run_loop(into(lease, host.etcd.grant(60s)));
  run_loop(host.during(both(host.add("leased", lease), host.etcd.renew(lease))));
  run_loop(host.etcd.revoke(lease));

  for (const EtcdLogin& wrong : {EtcdLogin(), EtcdLogin{"mayfly", "wrong"}}) {
    Host stranger(urls, http.client, wrong);
    run_loop(expect_failure(stranger.registry.load([] {}), "MAYFLY_ETCD_PASSWORD"));
  }
  administer("/v3/auth/disable", base::Json::object());
  run_loop(host.during(host.add("after")));
}

}  // namespace
}  // namespace mayfly::agent::fleet
