#include "agent/net/http_client.h"

#include <deque>

#include <gmock/gmock.h>

#include "agent/async/failure.h"
#include "tests/agent/net/loopback.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kOk = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// The system's time, plus an offset.
struct SkippingClock : Clock::Source {
  SkippingClock() { Clock::set_source(this); }
  ~SkippingClock() override { Clock::set_source(nullptr); }

  Clock::time_point now() const override { return std::chrono::steady_clock::now() + skipped; }
  base::WallTime wall() const override { return {}; }
  Clock::duration real_wait(Clock::duration left) override { return left; }

  Clock::duration skipped{};
};

class HttpClients : public Loopback {
 public:
  /// What the server does with a request.
  struct Step {
    std::string reply;
    bool closes = false;
  };

  /// Returns the body, or the message of the error.
  Task<std::string> ask(bool is_repeatable = true, Clock::duration limit = 10min) {
    const HttpRequest request{.method = "POST", .target = "/", .is_repeatable = is_repeatable};
    HttpReply reply;
    const Failure failure = co_await failure_of(into(reply, client.ask(url, request, limit)));
    if (failure) {
      EXPECT_EQ(failure->kind(), base::ErrorKind::kBusy);
      reply.body = failure->what();
    }
    co_return reply.body;
  }

  Task<> expect(std::string words, bool is_repeatable = true, Clock::duration limit = 10min) {
    const std::string outcome = co_await ask(is_repeatable, limit);
    EXPECT_THAT(outcome, testing::EndsWith(words));
  }

  Task<> expect_ok(int times) {
    for (int i = 0; i < times; ++i) {
      co_await expect("ok");
    }
  }

  Task<> expect_refusal(HttpClient& other, ServerUrl to, std::string words) {
    std::string message;
    try {
      co_await other.dial(to);
    } catch (const base::Error& error) {
      message = error.what();
    }
    EXPECT_THAT(message, HasSubstr(words));
  }

  void play(Task<> test) {
    run(std::move(test), [this](Stream stream) { return serve(std::move(stream)); });
  }

  /// Once these have run out, every request gets kOk.
  std::deque<Step> steps;
  /// For each request, the number of the connection that it came on.
  std::vector<int> connections;
  SkippingClock clock;
  using Loopback::client;
  using Loopback::url;

 private:
  Task<> serve(Stream stream) {
    const int number = ++accepted_;
    for (Step step; !step.closes;) {
      Parser parser(Parser::Kind::kRequest);
      while (!parser.has_head()) {
        const std::string_view bytes = co_await stream.read();
        if (bytes.empty()) {
          co_return;
        }
        parser.feed(bytes);
      }
      connections.push_back(number);
      step = steps.empty() ? Step{kOk} : steps.front();
      if (!steps.empty()) {
        steps.pop_front();
      }
      co_await stream.write(step.reply);
      if (!parser.is_done()) {
        co_await until_cancelled();
      }
    }
  }

  int accepted_ = 0;
};

INSTANTIATE_TEST_SUITE_P(WithAndWithoutTls, HttpClients, testing::Bool());

TEST_P(HttpClients, SendRepeatableRequestsOnOneConnection) {
  steps = {{"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n"}};
  play(expect_ok(3));
  EXPECT_THAT(connections, ElementsAre(1, 1, 1));
}

TEST_P(HttpClients, GiveAnyOtherRequestItsOwnConnectionAndNeverRepeatIt) {
  steps = {{kOk}, {kOk}, {"", true}};
  play([](HttpClients& test) -> Task<> {
    co_await test.expect("ok");
    co_await test.expect("ok", false);
    const std::string outcome = co_await test.ask(false);
    EXPECT_THAT(outcome, HasSubstr("gave no whole reply"));
    co_await test.expect("ok");
  }(*this));
  EXPECT_THAT(connections, ElementsAre(1, 2, 3, 1));
}

TEST_P(HttpClients, RepeatARequestThatAUsedConnectionDropped) {
  steps = {{kOk}, {"", true}};
  play(expect_ok(2));
  EXPECT_THAT(connections, ElementsAre(1, 1, 2));
}

TEST_P(HttpClients, DoNotRepeatARequestWhoseReplyHadBegun) {
  steps = {{kOk}, {"HTTP/1.1 200", true}};
  play([](HttpClients& test) -> Task<> {
    co_await test.expect("ok");
    const std::string outcome = co_await test.ask();
    EXPECT_THAT(outcome, HasSubstr("gave no whole reply"));
  }(*this));
  EXPECT_THAT(connections, ElementsAre(1, 1));
}

TEST_P(HttpClients, DoNotReuseAConnectionThatTheServerEndedOrSpoiled) {
  steps = {{kOk, true},
           {"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok"},
           {"HTTP/1.1 200 OK\r\n\r\nok", true},
           {std::string(kOk) + "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nwrong"}};
  play(expect_ok(5));
  EXPECT_THAT(connections, ElementsAre(1, 2, 3, 4, 5));
}

TEST_P(HttpClients, DoNotReuseAConnectionThatHasBeenIdleForLong) {
  play([](HttpClients& test) -> Task<> {
    co_await test.expect("ok");
    test.clock.skipped = HttpClient::kMaxIdleTime + 1s;
    co_await test.expect("ok");
  }(*this));
  EXPECT_THAT(connections, ElementsAre(1, 2));
}

TEST_P(HttpClients, DropEveryIdleConnectionToAServerThatHasGoneSilent) {
  steps = {{kOk}, {kOk}, {""}};
  play([](HttpClients& test) -> Task<> {
    co_await both(test.expect("ok"), test.expect("ok"));
    co_await test.expect("did not answer in time", true, 100ms);
    co_await test.expect("ok");
  }(*this));
  EXPECT_EQ(connections.back(), 3);
}

TEST_P(HttpClients, TakeAReplyThatComesBeforeTheRequestHasBeenRead) {
  steps = {{"HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n"}};
  play([](HttpClients& test) -> Task<> {
    const HttpRequest request{"PUT", "/", "", std::string(32 * base::kMiB, 'x'), true};
    const HttpReply reply = co_await test.client.ask(test.url, request, 10min);
    EXPECT_EQ(reply.status, 413);
    co_await test.expect("ok");
  }(*this));
  EXPECT_THAT(connections, ElementsAre(1, 2));
}

TEST_P(HttpClients, GiveAStreamedReplyAsItComesAndKeepOthersOffItsConnection) {
  steps = {{"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n"}};
  play([](HttpClients& test) -> Task<> {
    const HttpRequest request{.method = "POST", .target = "/", .is_repeatable = true};
    const auto exchange = co_await test.client.open(test.url, request);
    const std::string piece = co_await exchange->read();
    EXPECT_EQ(piece, "first");
    co_await test.expect("ok");
  }(*this));
  EXPECT_THAT(connections, ElementsAre(1, 2));
}

class HttpsClients : public HttpClients {};

INSTANTIATE_TEST_SUITE_P(WithTls, HttpsClients, testing::Values(true));

TEST_P(HttpsClients, RefuseACertificateOfAnotherNameOrAuthority) {
  const tests::CertificateFiles other;
  HttpClient distrustful(dialer, other.certificate);
  ServerUrl by_address = url;
  by_address.server.host = "127.0.0.1";
  ServerUrl misnamed = url;
  misnamed.server.host = "other.test";
  play(both(expect_refusal(distrustful, url, "TLS failed: self-signed"),
            both(expect_refusal(client, by_address, "address mismatch"),
                 expect_refusal(client, misnamed, "hostname mismatch"))));
}

}  // namespace
}  // namespace mayfly::agent
