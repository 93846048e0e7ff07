#include <rapidcheck.h>

#include "agent/net/base64.h"
#include "api/http/preview/relay.h"
#include "api/wire/parser.h"
#include "tests/support/errors.h"

namespace mayfly::api::http::preview {
namespace {

using agent::Stream;
using base::ErrorKind;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using tests::fails_with;

const std::string kMadeKey = "mf-" + std::string(48, 'a');
const RelayContext kPreview{.port = 8000, .scheme = "https", .client_address = "192.0.2.7"};
const RelayContext kProxy{.port = 8000, .prefix = "/v1/sandboxes/x/proxy/8000"};
const std::string kGet = "GET / HTTP/1.1\r\n\r\n";
const std::string kHandshake =
    "GET / HTTP/1.1\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\r\n";
const std::string kSwitch = "HTTP/1.1 101 Switching Protocols\r\n\r\n";
const std::string kKeyedRequest = "GET /v1/me HTTP/1.1\r\nAuthorization: Bearer admin=\r\n\r\n";

bool is_test_key(std::string_view word) { return word == kMadeKey || word == "admin="; }

Head head_of(std::string_view request) {
  Parser parser(Parser::Kind::kRequest);
  parser.feed(request);
  return parser.head();
}

std::string guest_sees(std::string_view request, const RelayContext& context = kPreview) {
  return head_for_guest(head_of(request), context, is_test_key);
}

/// The guest's connection ends after `reply`, which arrives `step` bytes at a time.
std::string client_sees(std::string_view reply, std::string_view request = kGet,
                        const RelayContext& context = kPreview, std::size_t step = SIZE_MAX) {
  const Head head = head_of(request);
  ReplyFilter filter(head, context);
  std::string out;
  while (!filter.is_done()) {
    const std::string_view piece = reply.substr(0, step);
    out += filter.pass(piece, !head.keep_alive);
    reply.remove_prefix(piece.size());
  }
  return out;
}

TEST(HeadForGuest, KeepsTheTargetAndTheFieldsButSaysItselfWhereTheRequestCameFrom) {
  EXPECT_EQ(guest_sees("PURGE //a/../%2f%zz;b? HTTP/1.1\r\nhost: 8000-sb-1.example.org\r\n"
                       "X-A: 1\r\nX-Forwarded-For: forged\r\nX_Forwarded_Host: forged\r\n"
                       "Forwarded: forged\r\nx-a: 2\r\nConnection: X-Hop, upgrade\r\nX-Hop: 1\r\n"
                       "Upgrade: h2c\r\nExpect: 100-continue\r\nContent-Length: 03, 3\r\n\r\n"),
            "PURGE //a/../%2f%zz;b? HTTP/1.1\r\nHost: localhost:8000\r\nX-A: 1\r\nx-a: 2\r\n"
            "X-Forwarded-Host: 8000-sb-1.example.org\r\nX-Forwarded-Proto: https\r\n"
            "X-Forwarded-For: 192.0.2.7\r\nContent-Length: 3\r\nConnection: close\r\n\r\n");
}

TEST(HeadForGuest, GivesThePreviewsOwnPagesTheOriginOfTheHostAndNoOtherPage) {
  const auto from = [](std::string_view origin, std::string_view method = "GET") {
    return guest_sees(
        fmt::format("{0} / HTTP/1.1\r\nHost: p.example.org\r\nOrigin: {1}\r\n"
                    "Referer: {1}/a\r\n\r\n",
                    method, origin));
  };
  const std::string own = "https://P.example.org";
  EXPECT_THAT(from(own), HasSubstr("Host: localhost:8000\r\nOrigin: http://localhost:8000\r\n"
                                   "Referer: http://localhost:8000/a\r\n"
                                   "X-Forwarded-Host: p.example.org\r\n"));
  EXPECT_THAT(from(own, "POST"), Not(HasSubstr("example.org")));
  for (const std::string foreign : {"https://p.example.org.test", "https://p.example.org:1",
                                    "http://p.example.org", "http://localhost:80000", "null"}) {
    EXPECT_THAT(from(foreign, "POST"), HasSubstr("Origin: " + foreign + "\r\nReferer: " + foreign +
                                                 "/a\r\nX-Forwarded-Host: p.example.org\r\n"));
  }
  EXPECT_THAT(from("http://localhost:8000"), HasSubstr("Origin: null\r\nReferer: null\r\n"));
}

TEST(HeadForGuest, LeavesTheProxyRouteAndWhatIsForTheApiBehind) {
  for (const auto& [rest, target] : {std::pair("", "/"), {"?a", "/?a"}, {"/B/?c", "/B/?c"}}) {
    EXPECT_EQ(guest_sees(fmt::format("GET {}{} HTTP/1.1\r\nAuthorization: a\r\nCookie: b\r\n"
                                     "authorization: c\r\n\r\n",
                                     kProxy.prefix, rest),
                         kProxy),
              fmt::format("GET {} HTTP/1.1\r\nHost: localhost:8000\r\nX-Forwarded-Prefix: {}\r\n"
                          "Connection: close\r\n\r\n",
                          target, kProxy.prefix));
  }
}

TEST(HeadForGuest, DropsAFieldThatHoldsAKeyAndPassesOtherCredentials) {
  const auto with = [](const std::string& field) {
    return guest_sees("GET / HTTP/1.1\r\n" + field + "\r\n\r\n");
  };
  const std::vector<std::string> with_keys = {
      "Authorization: Bearer admin=",
      "authorization: bearer \t admin=",
      "X-Api-Key: admin=",
      "Authorization: Basic " + agent::to_base64("me:admin="),
      "Authorization: Basic " + agent::to_base64(kMadeKey + ":"),
      "Cookie: a=mf-; key=" + kMadeKey + "0; b=c"};
  for (const std::string& field : with_keys) {
    EXPECT_EQ(with(field), guest_sees(kGet)) << field;
  }
  EXPECT_EQ(with("Authorization: Bearer app\r\nAuthorization: Bearer " + kMadeKey),
            with("Authorization: Bearer app"));
  for (const char* field :
       {"Authorization: Bearer app", "Authorization: Basic YTpi", "Cookie: mf-a"}) {
    EXPECT_THAT(with(field), HasSubstr(field));
  }
}

TEST(HeadForGuest, RefusesWhatTheTwoEndsCouldReadDifferently) {
  for (const char* request :
       {"CONNECT / HTTP/1.1\r\n\r\n", "GET http://example.org/ HTTP/1.1\r\n\r\n",
        "PUT / HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n",
        "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked, x\r\n\r\n"}) {
    EXPECT_THAT([&] { guest_sees(request); }, fails_with(ErrorKind::kInvalid, "")) << request;
  }
}

TEST(Parser, RefusesAHeadThatComesAFieldAtATimeWithoutEnd) {
  Parser parser(Parser::Kind::kReply);
  parser.feed("HTTP/1.1 200 OK\r\nA");
  const auto go_on = [&] {
    for (std::size_t i = 0; i < Parser::kMaxHeadBytes; ++i) {
      parser.feed(": b\r\nA");
    }
  };
  EXPECT_THAT(go_on, fails_with(ErrorKind::kTooLarge, "16384"));
}

TEST(ReplyFilter, GivesOneReplyWithTheSameBodyHoweverItIsFramedAndCut) {
  EXPECT_TRUE(rc::check([](const std::vector<std::string>& pieces, bool has_interim) {
    std::string body;
    std::string chunks;
    for (const std::string& piece : pieces) {
      body += piece;
      chunks += piece.empty() ? "" : chunk_of(piece);
    }
    const std::string forged = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
    const std::string framed = *rc::gen::element(
        "\r\n" + body, fmt::format("Content-Length: {}\r\n\r\n{}{}", body.size(), body, forged),
        "Transfer-Encoding: chunked\r\n\r\n" + chunks + "0\r\nSet-Cookie: late\r\n\r\n" + forged);
    const std::string interim = has_interim ? "HTTP/1.1 103 Hints\r\nLink: a\r\n\r\n" : "";

    Parser client(Parser::Kind::kReply);
    client.feed(client_sees(interim + "HTTP/1.1 418 Tea\r\n" + framed, kGet, kPreview,
                            *rc::gen::inRange<std::size_t>(1, 200)));
    RC_ASSERT(client.is_done() && client.surplus().empty());
    RC_ASSERT(client.head().status == 418 && client.head().fields.size() == 1);
    RC_ASSERT(client.take_body() == body);
  }));
}

TEST(ReplyFilter, PassesEachPieceAsItComes) {
  const Head request = head_of(kGet);
  ReplyFilter filter(request, kPreview);
  EXPECT_EQ(
      filter.pass("HTTP/1.0 200 OK\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n\r\n", false),
      "HTTP/1.1 200 OK\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nTransfer-Encoding: chunked\r\n\r\n");
  EXPECT_EQ(filter.pass("x", false), "1\r\nx\r\n");
  EXPECT_EQ(filter.pass("", false), kLastChunk);
}

TEST(ReplyFilter, SendsNoBodyWhereAClientWouldReadNone) {
  const std::string rest = " X\r\nContent-Length: 6\r\n\r\nforged";
  EXPECT_EQ(client_sees("HTTP/1.1 200" + rest, "HEAD / HTTP/1.1\r\n\r\n"),
            "HTTP/1.1 200 X\r\nContent-Length: 6\r\n\r\n");
  EXPECT_EQ(client_sees("HTTP/1.1 204" + rest), "HTTP/1.1 204 X\r\n\r\n");
  EXPECT_EQ(client_sees("HTTP/1.1 205" + rest), "HTTP/1.1 205 X\r\nContent-Length: 0\r\n\r\n");
  EXPECT_EQ(client_sees("HTTP/1.1 304" + rest), "HTTP/1.1 304 X\r\n\r\n");
}

TEST(ReplyFilter, SendsNoChunksToAnOldClient) {
  EXPECT_EQ(client_sees("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n",
                        "GET / HTTP/1.0\r\n\r\n"),
            "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nx");
}

TEST(ReplyFilter, BlamesTheGuestForAReplyThatIsNotOne) {
  std::string interims;
  for (int i = 0; i <= ReplyFilter::kMaxInterimReplies; ++i) {
    interims += "HTTP/1.1 100 Continue\r\n\r\n";
  }
  const std::vector<std::string> replies = {
      "",
      "SSH-2.0-x\r\n",
      kSwitch,
      interims + "HTTP/1.1 200 OK\r\n\r\n",
      "HTTP/1.1 000 X\r\n\r\n",
      "HTTP/1.1 200 OK\nSet-Cookie: a\r\n\r\n",
      "HTTP/1.1 200 OK\r\nA: b\nSet-Cookie: a\r\n\r\n",
      "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nx",
      "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n",
      "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\n",
      "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
      "HTTP/1.1 200 OK\r\nA: " + std::string(Parser::kMaxHeadBytes, 'a') + "\r\n\r\n"};
  for (const std::string& reply : replies) {
    EXPECT_THAT([&] { client_sees(reply); }, fails_with(ErrorKind::kGuestFailed, "port 8000"))
        << reply.substr(0, 100);
  }
}

TEST(ReplyFilter, LetsNoReplySpeakForTheApisOrigin) {
  EXPECT_EQ(client_sees("HTTP/1.1 204 X\r\nset-COOKIE: a\r\nContent-Type: text/html\r\n"
                        "Content-Security-Policy: b\r\nAccess-Control-Allow-Origin: *\r\n"
                        "Clear-Site-Data: c\r\nService-Worker-Allowed: /\r\nRefresh: 0\r\n\r\n",
                        kGet, kProxy),
            "HTTP/1.1 204 X\r\nContent-Security-Policy: sandbox; default-src 'none'\r\n"
            "X-Content-Type-Options: nosniff\r\nContent-Type: text/html\r\n\r\n");
}

TEST(ReplyFilter, KeepsARedirectInsideTheProxyRoute) {
  const auto redirect = [](const std::string& to, const RelayContext& context) {
    return client_sees("HTTP/1.1 307 X\r\nLocation: " + to + "\r\n\r\n", kGet, context);
  };
  const auto leads_to = [](const std::string& to) { return HasSubstr("\nLocation: " + to + "\r"); };
  EXPECT_THAT(redirect("/v1/keys?a=..", kProxy), leads_to(kProxy.prefix + "/v1/keys?a=.."));
  EXPECT_THAT(redirect("http://localhost:8000/a", kProxy), leads_to(kProxy.prefix + "/a"));
  EXPECT_THAT(redirect("a/b:c", kProxy), leads_to("a/b:c"));
  for (const char* to :
       {"../../exec", "/%2E%2e/x", "/.\t./x", "\\\\example.org", "//example.org",
        "http://example.org/v1/keys", "http:/v1/keys", "http://localhost:80001/"}) {
    EXPECT_THAT(redirect(to, kProxy), Not(HasSubstr("\nLocation:"))) << to;
    EXPECT_THAT(redirect(to, kProxy), HasSubstr(fmt::format("X-Guest-Location: {}", to)));
    EXPECT_THAT(redirect(to, kPreview), leads_to(to));
  }
  EXPECT_THAT(redirect("http://localhost:8000", kPreview), leads_to("/"));
}

/// The far ends of a relay, and what it left of the client's connection.
struct FarEnds {
  Stream client;
  Stream guest;
  bool is_reusable = false;
  std::string surplus;
};

Task<> run_relay(base::Fd client, base::Fd guest, FarEnds& ends) {
  Stream stream(std::move(client));
  Exchange exchange(stream);
  agent::RawChannel channel{Stream(std::move(guest))};
  co_await exchange.read_head("");
  const IsKey is_key = is_test_key;
  co_await relay(exchange, kPreview, head_for_guest(exchange.head(), kPreview, is_key), channel);
  ends.is_reusable = exchange.is_reusable();
  ends.surplus = exchange.surplus();
}

void play(Task<> (*scenario)(FarEnds&)) {
  auto [client, near_client] = base::make_socket_pair();
  auto [guest, near_guest] = base::make_socket_pair();
  FarEnds ends{Stream(std::move(client)), Stream(std::move(guest))};
  agent::run_loop(
      agent::both(run_relay(std::move(near_client), std::move(near_guest), ends), scenario(ends)));
}

/// With no `end`, to the end of the stream.
Task<std::string> read_until(Stream& stream, std::string_view end = {}) {
  std::string seen;
  for (bool more = true; more && (end.empty() || !seen.ends_with(end));) {
    const std::string_view bytes = co_await stream.read();
    seen += bytes;
    more = !bytes.empty();
  }
  co_return seen;
}

Task<> expect_end(Stream& stream, std::string_view end) {
  const std::string seen = co_await read_until(stream, end);
  EXPECT_THAT(seen, EndsWith(std::string(end)));
}

Task<> expect_nothing_more(Stream& stream) {
  const std::string seen = co_await read_until(stream);
  EXPECT_EQ(seen, "");
}

TEST(Relay, StreamsBothBodiesAtOnceAndKeepsTheNextRequestFromTheGuest) {
  play([](FarEnds& ends) -> Task<> {
    co_await ends.client.write("PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nping\r\n");
    co_await expect_end(ends.guest, "\r\n\r\n4\r\nping\r\n");
    co_await ends.guest.write("HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\npong");
    co_await expect_end(ends.client, "\r\n\r\npong");
    const std::string rest = "0\r\nAuthorization: Bearer admin=\r\n\r\n" + kKeyedRequest;
    co_await ends.client.write(rest);
    const std::string last = co_await read_until(ends.guest, kLastChunk);
    EXPECT_EQ(last, kLastChunk);
    co_await ends.guest.write("endHTTP/1.1 200 Forged\r\n\r\n");
    co_await expect_nothing_more(ends.guest);
    const std::string end = co_await read_until(ends.client);
    EXPECT_EQ(end, "end");
    EXPECT_EQ(ends.surplus, kKeyedRequest);
  });
}

TEST(Relay, PassesAnAnswerThatComesBeforeTheBodyIsRead) {
  play([](FarEnds& ends) -> Task<> {
    ends.guest.shut_down(SHUT_RD);
    co_await ends.client.write("PUT / HTTP/1.1\r\nContent-Length: 9999999\r\n\r\n");
    const std::string some(base::kMiB, 'x');
    co_await ends.client.write(some);
    co_await ends.guest.write("HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n");
    co_await expect_end(ends.client, "Connection: close\r\n\r\n");
    co_await expect_nothing_more(ends.client);
    EXPECT_FALSE(ends.is_reusable);
  });
}

TEST(Relay, LetsTheGuestGoWhenTheClientHangsUp) {
  play([](FarEnds& ends) -> Task<> {
    co_await ends.client.write(kGet);
    co_await expect_end(ends.guest, "\r\n\r\n");
    ends.client.shut_down(SHUT_RDWR);
    co_await expect_nothing_more(ends.guest);
  });
}

TEST(Relay, CarriesAWebSocketFromItsFirstByte) {
  play([](FarEnds& ends) -> Task<> {
    co_await ends.client.write(kHandshake);
    co_await expect_end(ends.guest, "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    const std::string greeting = kSwitch + "\x81\x01x";
    co_await ends.guest.write(greeting);
    co_await expect_end(ends.client, "Upgrade: websocket\r\n\r\n\x81\x01x");
    co_await ends.client.write("\x81\x81masky");
    co_await expect_end(ends.guest, "\x81\x81masky");
    co_await ends.guest.write("\x81\x01z");
    ends.guest.shut_down(SHUT_RDWR);
    co_await expect_end(ends.client, "\x81\x01z");
    co_await expect_nothing_more(ends.client);
    EXPECT_FALSE(ends.is_reusable);
  });
}

TEST(Relay, DoesNotTakeARequestAfterTheHandshakeForFrames) {
  play([](FarEnds& ends) -> Task<> {
    const std::string both = kHandshake + kKeyedRequest;
    co_await ends.client.write(both);
    co_await expect_end(ends.guest, "websocket\r\n\r\n");
    co_await ends.guest.write(kSwitch);
    co_await expect_nothing_more(ends.guest);
  });
}

}  // namespace
}  // namespace mayfly::api::http::preview
