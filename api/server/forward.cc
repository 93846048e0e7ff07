#include "api/server/forward.h"

#include <sys/socket.h>

#include <charconv>
#include <set>

#include "agent/net/base64.h"
#include "base/text.h"

namespace mayfly::api {
namespace {

constexpr std::string_view kKeyPrefix = "mf-";
constexpr std::size_t kKeyDigits = 48;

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

std::multiset<std::string> items_of(const Head& head, std::string_view wanted) {
  std::multiset<std::string> items;
  for (const auto& [name, value] : head.fields) {
    std::string_view rest = base::fold(name) == wanted ? value : std::string_view();
    while (!rest.empty()) {
      const std::string_view item = rest.substr(0, rest.find(','));
      items.insert(base::fold(item));
      rest.remove_prefix(std::min(item.size() + 1, rest.size()));
    }
  }
  return items;
}

bool holds_key(std::string_view name, std::string_view value, const IsKey& is_key) {
  // Keys that the agent made are found wherever they stand.
  for (std::size_t at = 0; (at = value.find(kKeyPrefix, at)) != value.npos; ++at) {
    const std::string_view word = value.substr(at, kKeyPrefix.size() + kKeyDigits);
    if (word.find_first_not_of("0123456789abcdef", kKeyPrefix.size()) == word.npos &&
        is_key(word)) {
      return true;
    }
  }
  // The operator's may be any word.
  if (name != "authorization" && name != "x-api-key") {
    return false;
  }
  const std::string_view word = value.substr(value.find_last_of(" \t") + 1);
  const std::string basic = agent::from_base64(word).value_or("");
  const std::size_t colon = basic.find(':');
  return is_key(word) || (colon != basic.npos &&
                          (is_key(basic.substr(0, colon)) || is_key(basic.substr(colon + 1))));
}

bool asks_for_websocket(const Head& request) {
  return request.method == "GET" && !request.is_http_1_0 && !request.is_chunked &&
         request.content_length == 0 && items_of(request, "connection").contains("upgrade") &&
         items_of(request, "upgrade").contains("websocket");
}

Task<> UpstreamWriter::send(std::string_view bytes) {
  if (is_reading_ && !bytes.empty()) {
    is_reading_ = co_await server_.write_within(Exchange::kPatience, bytes);
    if (!is_reading_) {
      server_.shut_down(SHUT_WR);
    }
  }
}

Task<> pass_request(Exchange& exchange, std::string head, agent::Stream& server) {
  UpstreamWriter writer(server);
  co_await writer.send(head);
  const bool in_chunks = exchange.head().is_chunked;
  for (bool more = true; more;) {
    std::string piece = co_await exchange.read_some();
    more = !piece.empty();
    if (in_chunks) {
      piece = more ? chunk_of(piece) : std::string(kLastChunk);
    }
    co_await writer.send(piece);
  }
  co_await exchange.until_hang_up();
}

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
