#include "api/server/forward.h"

#include <charconv>
#include <set>

#include "api/server/relay.h"
#include "base/text.h"

namespace mayfly::api {
namespace {

/// Written anew from what was parsed, so the peer cannot disagree on where the request ends.
std::string head_for_peer(const Request& request, const std::string& voucher) {
  static const std::set<std::string> kOurs = {"connection", "content-length", "expect",
                                              "transfer-encoding", agent::kPeerField};
  // Each host has its own admin key, so the peer would not know to keep ours from a guest.
  const IsKey is_admin_key = [&](std::string_view word) {
    const std::optional<agent::Caller> owner = request.service.owner_of_key(word);
    return owner && owner->is_operator;
  };
  const Head& head = request.exchange.head();
  const std::optional<std::string>& body = request.json_text;
  std::string text =
      fmt::format("{} {} HTTP/1.{}\r\n", head.method, head.target, head.is_http_1_0 ? 0 : 1);
  for (const auto& [name, value] : head.fields) {
    if (!holds_key(base::fold(name), value, is_admin_key) && !kOurs.contains(base::fold(name))) {
      text += fmt::format("{}: {}\r\n", name, value);
    }
  }
  if (head.is_chunked && !body) {
    text += "Transfer-Encoding: chunked\r\n";
  } else if (body || head.has("content-length")) {
    text += fmt::format("Content-Length: {}\r\n", body ? body->size() : head.content_length);
  }
  text += fmt::format("{}: {}\r\n", agent::kPeerField, voucher);
  return fmt::format("{}Connection: {}\r\n\r\n{}", text,
                     asks_for_websocket(head) ? "Upgrade, close" : "close", body.value_or(""));
}

Task<> send_whole(Exchange& exchange, std::string request, agent::Stream& peer) {
  co_await peer.write(request);
  co_await exchange.until_hang_up();
}

/// The peer was asked to close the connection after its reply, and tells the client so. After a
/// 101, the rest is for the caller.
Task<> pass_reply_on(agent::Stream& peer, Exchange& exchange, const std::string& name) {
  constexpr std::size_t kStatusEnd = std::string_view("HTTP/1.1 200").size();
  std::string start;
  while (start.size() < kStatusEnd) {
    const std::string_view bytes = co_await peer.read();
    if (bytes.empty()) {
      base::fail(base::ErrorKind::kBusy, "the host {} went away before it had answered", name);
    }
    start += bytes;
  }
  int status = 200;
  std::from_chars(&start[kStatusEnd - 3], &start[kStatusEnd], status);
  for (std::string_view bytes = start; !bytes.empty();) {
    co_await exchange.reply_as_is(status, std::string(bytes), false);
    if (status == 101) {
      break;
    }
    bytes = co_await peer.read();
  }
}

}  // namespace

bool can_forward(const Request& request) {
  return !request.context.is_placed && !request.exchange.has_replied() &&
         (request.json_text || !request.exchange.has_taken_body());
}

Task<> forward(Request& request, const agent::ServedElsewhere& peer) {
  Exchange& exchange = request.exchange;
  agent::Stream stream = co_await peer.dial();
  std::string head = head_for_peer(request, peer.voucher);
  Task<> sending = request.json_text ? send_whole(exchange, std::move(head), stream)
                                     : pass_request(exchange, std::move(head), stream);
  co_await agent::first_of(std::move(sending), pass_reply_on(stream, exchange, peer.host_name));
  if (exchange.status() == 101) {
    agent::Stream& client = exchange.upgrade();
    co_await stream.write(exchange.surplus());
    co_await agent::first_of(agent::copy_stream(stream, client),
                             agent::copy_stream(client, stream));
  }
}

}  // namespace mayfly::api
