#include "api/server/relay.h"

#include <sys/socket.h>

#include "agent/net/base64.h"
#include "base/text.h"

namespace mayfly::api {
namespace {

constexpr std::string_view kKeyPrefix = "mf-";
constexpr std::size_t kKeyDigits = 48;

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

}  // namespace mayfly::api
