#include "agent/gateway/protocols/inspector.h"

#include <openssl/sha.h>

#include "agent/gateway/filter_list.h"
#include "tests/agent/gateway/hellos.h"
#include "tests/support/errors.h"

namespace mayfly::agent::gateway {
namespace {

using namespace std::string_literals;
using namespace tests;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

const std::string kGet = "GET / HTTP/1.1\r\nHost: good.test\r\n\r\n";
const std::string kBadGet = "GET / HTTP/1.1\r\nHost: bad.test\r\n\r\n";
const std::string kPost = "POST / HTTP/1.1\r\nHost: good.test\r\n";
const std::string kUpgrade = "GET / HTTP/1.1\r\nHost: good.test\r\nUpgrade: websocket\r\n\r\n";
const std::string kSwitching = "HTTP/1.1 101 Switching Protocols\r\n\r\n";
constexpr std::size_t kAtOnce = 65536;

/// An inspector that refuses bad.test.
struct Inspected {
  void send(std::string_view all, std::size_t step = kAtOnce) {
    try {
      for (std::size_t at = 0; at < all.size(); at += step) {
        for (std::string_view bytes = all.substr(at, step); !bytes.empty();) {
          ASSERT_FALSE(inspector.waits_for_server());
          passed += inspector.from_guest(bytes);
        }
      }
    } catch (const base::Error& error) {
      EXPECT_EQ(error.kind(), base::ErrorKind::kForbidden);
      refusal = error.what();
    }
  }

  std::vector<std::string> hosts;
  std::string passed;
  std::string refusal;
  const CheckHost check = [this](std::string_view host) {
    hosts.emplace_back(host);
    if (host == "bad.test") {
      refuse("not bad.test");
    }
  };
  Inspector inspector{check, make_filters({.check_host = check})};
};

void expect_passed(const std::string& bytes, const std::vector<std::string>& hosts) {
  for (const std::size_t step : {1UL, 2UL, 7UL, kAtOnce}) {
    Inspected seen;
    seen.send(bytes, step);
    EXPECT_EQ(seen.refusal, "") << bytes;
    EXPECT_EQ(seen.passed, bytes);
    EXPECT_EQ(seen.hosts, hosts) << bytes;
  }
}

void expect_refused(const std::string& bytes, const std::string& reason) {
  for (const std::size_t step : {1UL, 3UL, kAtOnce}) {
    Inspected seen;
    seen.send(bytes, step);
    EXPECT_THAT(seen.refusal, HasSubstr(reason)) << bytes.substr(0, 200) << " in steps of " << step;
    EXPECT_THAT(seen.passed, Not(HasSubstr("bad.test"))) << bytes.substr(0, 200);
  }
}

std::string server_hello(std::string_view random) {
  return in_records("\2" + with_length(3, "\3\3" + std::string(random) + "more"));
}

TEST(Inspector, RefusesLongChunkLinesAndEndlessTrailers) {
  const std::string chunked = kPost + "Transfer-Encoding: chunked\r\n\r\n";
  expect_refused(chunked + std::string(2000, '0') + "\r\n", "starts an HTTP chunk");
  expect_refused(chunked + "1\r\na\r\n" + std::string(2000, '0') + "\r\n", "starts an HTTP chunk");
  std::string trailers = chunked + "0\r\n";
  for (int i = 0; i < 300; ++i) {
    trailers += "a:\r\n";
  }
  expect_refused(trailers, "256 headers");
}

TEST(Inspector, FindsTheServerNameHoweverTheHelloIsSplit) {
  const std::string padding = "\0\x15"s + with_length(2, std::string(300, '\0'));
  const std::string message = hello_message(padding + name_extension(name_entry("good.test")));
  for (const std::size_t record : {1, 3, 50, 16384}) {
    expect_passed(in_records(message, record), {"good.test"});
    expect_passed(in_records(hello_message(padding), record), {});
    expect_refused(in_records(hello_message(name_extension(name_entry("bad.test"))), record),
                   "not bad");
  }
}

TEST(Inspector, RefusesAHelloThatAServerMightReadDifferently) {
  const std::string good = name_entry("good.test");
  const std::string bad = name_entry("bad.test");
  expect_refused(in_records(hello_message(name_extension(good + bad))), "several");
  expect_refused(in_records(hello_message(name_extension(good) + name_extension(bad))), "several");
  expect_refused(hello_for("good.test\0.bad.test"s), "not a host's");
  expect_refused(hello_for(""), "not a host's");
  expect_refused(in_records(hello_message("") + hello_message(name_extension(bad))), "left over");
  expect_refused(in_records(hello_message("\0\0\0\x09"s)), "cut short");
  expect_refused("\x15\3\1\0\2\1\x5a"s + hello_for("bad.test"), "another kind of record");
  expect_refused("\x16\3\1\0\0"s + hello_for("bad.test"), "empty");
  expect_refused(in_records("\1\xff\xff\xff" + std::string(70000, 'x')), "limit");
  expect_refused(hello_for("bad.test").replace(1, 1, "\2"), "not bad");
}

TEST(Inspector, ChecksTheHelloThatFollowsARetryRequest) {
  std::string mark(SHA256_DIGEST_LENGTH, '\0');
  ::SHA256(reinterpret_cast<const unsigned char*>("HelloRetryRequest"), 17,
           reinterpret_cast<unsigned char*>(mark.data()));
  for (const bool retry : {true, false}) {
    Inspected seen;
    seen.send(hello_for("good.test"));
    EXPECT_TRUE(seen.inspector.waits_for_server());
    for (const char byte : server_hello(retry ? mark : std::string(32, 'r'))) {
      seen.inspector.from_server({&byte, 1});
    }
    seen.send("\x14\3\3\0\1\1"s + hello_for("bad.test"));
    EXPECT_EQ(seen.refusal, retry ? "not bad.test" : "");
    EXPECT_EQ(seen.inspector.may_answer(), retry);
  }
}

TEST(Inspector, PassesOtherProtocolsAtOnceAndUntouched) {
  for (const std::string& bytes :
       {"hello"s, "SSH-2.0-OpenSSH_9.2\r\n" + kBadGet, "\0\0\0\x08\x04\xd2\x16\x2f"s,
        "GET key\r\n"s, "*1\r\n$4\r\nPING\r\n"s, "\x16\1\0\0\7\0\0\0"s, "\r\n\r\n"s,
        std::string(200000, 'x')}) {
    expect_passed(bytes, {});
  }
}

TEST(Inspector, ChecksTheHostsOfEveryRequest) {
  expect_passed(kGet + kPost + "Content-Length: " + std::to_string(kBadGet.size()) + "\r\n\r\n" +
                    kBadGet + "GET http://a.test:81?q HTTP/1.1\r\nhOsT: [::1]:80\r\n\r\n" +
                    "OPTIONS * HTTP/1.0\r\n\r\n",
                {"good.test", "good.test", "::1", "a.test"});
  expect_refused(kGet + kGet + kBadGet, "not bad");
  expect_refused("\r\n\n" + kBadGet, "not bad");
  expect_refused(kGet + "\r\n" + kBadGet, "not bad");
  expect_refused("GET http://bad.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n", "not bad");
  expect_refused("ODD x://a.test/ HTTP/1.1\r\nHost: bad.test\r\n\r\n", "not bad");
}

TEST(Inspector, RefusesARequestThatAServerMightReadDifferently) {
  const std::string chunked = kPost + "Transfer-Encoding: chunked\r\n\r\n";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {kPost + "Host: bad.test\r\n\r\n", "more than one Host"},
      {kPost + "Host : bad.test\r\n\r\n", "malformed"},
      {kPost + "A: b\nHost: bad.test\r\n\r\n", "CR and LF"},
      {kPost + "A: b\rHost: bad.test\r\n\r\n", "CR and LF"},
      {kPost + " bad.test\r\n\r\n", "starts with a space"},
      {kPost + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "malformed"},
      {kPost + "Transfer-Encoding: identity\r\nContent-Length: 1\r\n\r\n", "Transfer-Encoding"},
      {kPost + "Transfer-Encoding: chunked, gzip\r\n\r\n", "Transfer-Encoding"},
      {kPost + "Content-Length: 1\r\nContent-Length: 1\r\n\r\n", "more than one"},
      {kPost + "Content-Length: 1, 1\r\n\r\n", "not a number"},
      {kPost + "Content-Length: 18446744073709551617\r\n\r\n", "malformed"},
      {kPost + "Connection: close, Host\r\n\r\n", "Connection"},
      {kPost + "A: " + std::string(70000, 'a'), "limit"},
      {chunked + "1\r\nab\r\n0\r\n\r\n", "malformed"},
      {chunked + "10000000000000001\r\n", "malformed"},
      {chunked + "1;a\nb\r\n", "CR and LF"},
      {chunked + "0\r\nHost: bad.test\r\n\r\n", "trailers"},
      {"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", "Transfer-Encoding"},
      {"GET / HTTP/1.1\r\n\r\n", "no Host"},
      {"GET / HTTP/1.1\r\nHost: good.test:1@bad.test\r\n\r\n", "not a host"},
      {"GET http://good.test#@bad.test/ HTTP/1.0\r\n\r\n", "not a host"},
      {"GET @a.test/ HTTP/1.0\r\n\r\n", "neither a path nor a URL"},
      {"GET http://bad.test/\r\n", "malformed"},
      {" GET / HTTP/1.1\r\nHost: bad.test\r\n\r\n", "malformed"},
      {"get\t/\thttp/1.1\r\nHost: bad.test\r\n\r\n", "malformed"},
      {"head / HTTP/1.1\r\nHost: good.test\r\n\r\n", "capitals"},
      {"CONNECT good.test:1 HTTP/1.1\r\nHost: good.test\r\n\r\n", "CONNECT"},
      {"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "HTTP/2"},
      {std::string(200000, '\n') + kBadGet, "limit"},
      {"ODD /" + std::string(200000, 'a') + " HTTP/1.1\r\nHost: bad.test\r\n\r\n", "limit"}};
  for (const auto& [request, reason] : cases) {
    expect_refused(request, reason);
  }
}

TEST(Inspector, WritesChunksAfreshAndKeepsTrailers) {
  const std::string head = kPost + "Transfer-Encoding: chunked\r\n\r\n";
  Inspected seen;
  seen.send(head + "00A;a=\"b\"\r\n0123456789\r\n1\r\n\n\r\n0\r\nSum:1\r\n\r\n" + kGet);
  EXPECT_EQ(seen.passed, head + "a\r\n0123456789\r\n1\r\n\n\r\n0\r\nSum: 1\r\n\r\n" + kGet);
  EXPECT_THAT(seen.hosts, ElementsAre("good.test", "good.test"));
}

TEST(Inspector, TakesOutAnUpgradeToAnythingButWebSocket) {
  Inspected seen;
  seen.send("GET / HTTP/1.1\r\nHost: good.test\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n\r\n");
  EXPECT_EQ(seen.passed, kGet);
  seen.inspector.from_server(kSwitching);
  seen.send(kBadGet);
  EXPECT_EQ(seen.refusal, "not bad.test");
}

TEST(Inspector, StopsLookingOnlyOnceTheServerHasAgreedToThatUpgrade) {
  const std::string length =
      "HTTP/1.1 200 OK\r\nContent-Length: " + std::to_string(kSwitching.size()) + "\r\n\r\n";
  const std::vector<std::pair<std::string, bool>> answers = {
      {"HTTP/1.1 100 Continue\r\n\r\n" + kSwitching, true},
      {length + kSwitching, false},
      {"nonsense\n" + kSwitching, false}};
  for (const auto& [answer, agreed] : answers) {
    Inspected seen;
    seen.send(kGet + "HEAD / HTTP/1.1\r\nHost: good.test\r\n\r\n" + kUpgrade);
    seen.inspector.from_server(length + kSwitching + length);
    EXPECT_TRUE(seen.inspector.waits_for_server());
    seen.inspector.from_server(answer);
    seen.send(kBadGet);
    EXPECT_EQ(seen.refusal, agreed ? "" : "not bad.test");
  }
}

TEST(Inspector, AnswersOnlyWhenItIsTheRefusedRequestsTurn) {
  const std::string reply =
      "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n";
  for (std::size_t size = 1; size <= reply.size(); ++size) {
    Inspected seen;
    seen.send(kGet);
    seen.inspector.from_server(reply.substr(0, size));
    seen.send(kBadGet);
    EXPECT_EQ(seen.inspector.may_answer(), size == reply.size());
  }
}

TEST(Inspector, HoldsBackRequestsWhileTooManyAreUnanswered) {
  Inspected seen;
  for (std::size_t i = 0; i < HttpInspector::kMaxUnanswered; ++i) {
    seen.send(kGet);
  }
  EXPECT_TRUE(seen.inspector.waits_for_server());
  seen.inspector.from_server("HTTP/1.1 204 No Content\r\n\r\n");
  EXPECT_FALSE(seen.inspector.waits_for_server());
}

}  // namespace
}  // namespace mayfly::agent::gateway
