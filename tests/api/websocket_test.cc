#include "api/wire/websocket.h"

#include "agent/net/stream.h"
#include "tests/support/errors.h"

namespace mayfly::api::http {
namespace {

using Message = WebSocket::Message;

struct Ends {
  std::optional<WebSocket> agent;
  std::optional<WebSocket> client;
};

Task<> answer(base::Fd socket, Ends& ends) {
  Parser parser(Parser::Kind::kRequest);
  agent::Stream stream(std::move(socket));
  while (!parser.is_done()) {
    const std::string_view bytes = co_await stream.read();
    parser.feed(bytes);
  }
  co_await ends.agent.emplace(std::move(stream)).accept(parser.head());
}

Task<> with_ends(Task<> (*scenario)(Ends&)) {
  auto sockets = base::make_socket_pair();
  Ends ends;
  ends.client.emplace(agent::Stream(std::move(sockets.first)));
  co_await agent::both(ends.client->connect("host", "/", "key"),
                       answer(std::move(sockets.second), ends));
  co_await scenario(ends);
}

Task<bool> send(WebSocket& socket, std::string bytes) {
  return socket.send({.bytes = std::move(bytes)});
}

Task<> expect_next(WebSocket& socket, std::optional<std::string> bytes) {
  const std::optional<Message> message = co_await socket.receive();
  EXPECT_TRUE((message ? std::optional(message->bytes) : std::nullopt) == bytes);
}

Task<> cancel_both_directions(Ends& ends) {
  const std::string large(WebSocket::kMaxMessageBytes, 'x');
  std::optional<Message> none;
  bool sent = false;
  co_await agent::within({}, agent::into(none, ends.agent->receive()));
  const bool ended = co_await agent::within({}, agent::into(sent, send(*ends.agent, large)));
  EXPECT_FALSE(ended);

  co_await send(*ends.client, "in");
  co_await expect_next(*ends.agent, "in");
  co_await agent::both(agent::into(sent, send(*ends.agent, "out")),
                       expect_next(*ends.client, large));
  co_await expect_next(*ends.client, "out");
  co_await agent::both(ends.agent->close(), expect_next(*ends.client, std::nullopt));
}

TEST(WebSocket, LosesNothingToCancelledCalls) {
  agent::run_loop(with_ends(cancel_both_directions));
}

Task<> vanish(Ends& ends) {
  co_await send(*ends.client, "never read");
  ends.client.reset();
  co_await ends.agent->until_gone();
  const bool sent = co_await send(*ends.agent, "too late");
  EXPECT_FALSE(sent);
  co_await ends.agent->close();
}

TEST(WebSocket, NoticesAPeerThatHasGoneWhileNobodyReceives) { agent::run_loop(with_ends(vanish)); }

Task<> send_too_much(Ends& ends) {
  bool sent = false;
  const std::string too_large(WebSocket::kMaxMessageBytes + 1, 'x');
  co_await agent::both(agent::into(sent, send(*ends.client, too_large)),
                       expect_next(*ends.agent, std::nullopt));
}

TEST(WebSocket, EndsAtAMessageOverTheLimit) { agent::run_loop(with_ends(send_too_much)); }

TEST(WebSocket, NamesWhatAnUpgradeLacks) {
  Head head{.method = "GET", .fields = {{"host", "host"}}};
  const auto expect_refusal = [&](const std::string& cause) {
    EXPECT_THAT([&] { WebSocket::check_upgrade(head); },
                tests::fails_with(base::ErrorKind::kInvalid, cause));
  };
  expect_refusal("Upgrade: websocket");
  head.set("connection", "keep-alive, Upgrade");
  head.set("upgrade", "WebSocket");
  expect_refusal("Sec-WebSocket-Version");
  head.set("sec-websocket-version", "13");
  expect_refusal("Sec-WebSocket-Key");
  head.set("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==");
  EXPECT_NO_THROW(WebSocket::check_upgrade(head));
}

}  // namespace
}  // namespace mayfly::api::http
