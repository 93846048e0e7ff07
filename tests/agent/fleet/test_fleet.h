// Real agents on fake VMs, with an etcd and an S3 in memory. Socket pairs connect them all.
#pragma once

#include <sys/socket.h>

#include <map>
#include <set>
#include <string>

#include "agent/async/failure.h"
#include "agent/net/http_client.h"
#include "tests/agent/fake/test_client.h"
#include "tests/agent/fleet/fake_etcd.h"

namespace mayfly::agent::fleet {

class TestFleet {
 public:
  static constexpr std::chrono::seconds kLease{10};

  TestFleet() = default;
  TestFleet(const TestFleet&) = delete;
  ~TestFleet() {
    hosts_.clear();
    servers_.cancel();
    settle();
  }

  /// Starts an agent that is in no fleet yet.
  TestAgent& add(const std::string& name, Config config = test_config()) {
    return hosts_.try_emplace(name, std::move(config)).first->second;
  }

  /// Starts the agent of that name as a host of the fleet, and waits until it has joined.
  TestAgent& join(const std::string& name, Config config = test_config()) {
    TestAgent& host = add(name, std::move(config));
    host.stop();
    host.fleet_config = {.etcd = {url_of("etcd")},
                         .s3 = url_of("s3", "/bucket"),
                         .credentials = {.access_key = "id", .secret_key = "secret"},
                         .advertise = url_of(name),
                         .host_name = name,
                         .key = "the key of a fleet in tests",
                         .lease = kLease};
    host.dialer.look_up = [](auto&&...) { return look_up(); };
    host.dialer.connect = [this, name](const Destination& to, auto&&) {
      return connect(name, to.host);
    };
    host.start();
    advance(std::chrono::seconds(1));
    return host;
  }

  /// Breaks the host's connections to etcd, and refuses new ones, until mend().
  void cut_off_from_etcd(const std::string& name) { cut({name, "etcd"}); }
  /// The same for all that the host sends or receives.
  void isolate(const std::string& name) { cut({name, ""}); }
  void mend() { cuts_.clear(); }

  FakeEtcd etcd;
  /// S3's objects, by path.
  std::map<std::string, std::string> objects;

 private:
  /// An empty second name stands for any.
  using Route = std::pair<std::string, std::string>;

  static ServerUrl url_of(const std::string& name, const std::string& path = "") {
    return ServerUrl::parse(fmt::format("http://{}:80{}", name, path), "a test's URL");
  }

  /// This makes the client connect by name.
  static Task<Lookup> look_up() { co_return Lookup{.by_proxy = true}; }

  void cut(Route route) {
    cuts_.insert(std::move(route));
    cuts_changed_.notify();
    settle();
  }

  bool is_cut(const Route& route) const {
    return cuts_.contains(route) || cuts_.contains({route.first, ""}) ||
           cuts_.contains({route.second, ""});
  }

  Task<> until_cut(Route route) {
    while (!is_cut(route)) {
      co_await cuts_changed_.wait();
    }
  }

  Task<base::Fd> connect(std::string from, std::string to) {
    const Route route{from, to};
    if (is_cut(route)) {
      base::fail(base::ErrorKind::kSystem, "there is no route to {}", to);
    }
    std::array<int, 2> ends{};
    base::check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()),
                "cannot make a socket pair");
    connections_.start(first_of(serve(to, Stream(base::Fd(ends[0]))), until_cut(route)));
    co_return base::Fd(ends[1]);
  }

  Task<> serve(std::string server, Stream client) {
    Parser parser(Parser::Kind::kRequest);
    while (!parser.is_done()) {
      const std::string_view bytes = co_await client.read();
      if (bytes.empty()) {
        co_return;
      }
      parser.feed(bytes);
    }
    const Head& head = parser.head();
    const std::string body = parser.take_body();
    HttpReply reply{200};
    if (server == "s3") {
      reply = answer_as_s3(head, body);
    } else if (server != "etcd") {
      reply = co_await answer_as_peer(hosts_.at(server).service(), head, body);
    } else if (head.path != "/v3/watch") {
      reply.body = etcd.answer(head.path, base::Json::parse(body)).dump();
    } else {
      co_await etcd.watch(base::Json::parse(body), client);
      co_return;
    }
    const std::string text =
        fmt::format("HTTP/1.1 {} Done\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{}",
                    reply.status, reply.body.size(), reply.body);
    co_await client.write(text);
  }

  HttpReply answer_as_s3(const Head& head, const std::string& body) {
    if (head.method == "PUT") {
      objects[head.path] = body;
      return {200};
    }
    return objects.contains(head.path) ? HttpReply{200, objects.at(head.path)}
                                       : HttpReply{404, "<Error><Code>NoSuchKey</Code></Error>"};
  }

  /// The one request that hosts make of each other: to take a sandbox during a drain.
  static Task<HttpReply> answer_as_peer(SandboxService& service, const Head& head,
                                        const std::string& body) {
    RequestContext context{.method = head.method,
                           .target = head.target,
                           .voucher = std::string(head.field(kPeerField))};
    const base::Json wanted = base::Json::parse(body);
    const std::optional<std::string> none;
    HttpReply reply{204};
    try {
      co_await service.authenticate(context, none);
      const std::unique_ptr<FleetHandle> admin = co_await service.fleet(context, none);
      co_await admin->take_sandbox(wanted["sandbox_id"], wanted["resume"]);
    } catch (const base::Error& error) {
      reply = {409, base::to_json_text({{"error", error.what()}})};
    }
    co_return reply;
  }

  FakeTime time_;
  std::set<Route> cuts_;
  Signal cuts_changed_;
  TaskGroup connections_;
  StartedTask servers_{connections_.during(etcd.expire_leases())};
  std::map<std::string, TestAgent> hosts_;
};

}  // namespace mayfly::agent::fleet
