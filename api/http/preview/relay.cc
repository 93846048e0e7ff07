#include "api/http/preview/relay.h"

#include "api/http/preview/reply_filter.h"
#include "api/wire/parser.h"

namespace mayfly::api::http::preview {
namespace {

using agent::Stream;

Task<> pass_reply(agent::RawChannel& guest, ReplyFilter& filter, Exchange& exchange) {
  for (std::string_view bytes = guest.first_bytes; !filter.is_done(); bytes = {}) {
    if (bytes.empty()) {
      bytes = co_await guest.stream.read();
    }
    std::string out = filter.pass(bytes, exchange.will_close());
    if (filter.status() != 0) {
      co_await exchange.reply_as_is(filter.status(), std::move(out), filter.is_done());
    }
  }
}

Task<> pass_frames_in(Stream& client, std::string start, UpstreamWriter& guest) {
  // A client's frame has the mask bit in its second byte, and text has not. So a request that
  // follows the handshake, perhaps with a key, is not taken for frames however the guest answered.
  while (start.size() < 2) {
    const std::string_view bytes = co_await client.read();
    if (bytes.empty()) {
      co_return;
    }
    start += bytes;
  }
  if ((start[1] & 0x80) == 0) {
    co_return;
  }
  for (std::string_view bytes = start; !bytes.empty();) {
    co_await guest.send(bytes);
    bytes = co_await client.read();
  }
}

Task<> pass_frames_out(Stream& guest, Stream& client) {
  for (bool open = true; open;) {
    const std::string_view bytes = co_await guest.read();
    if (bytes.empty()) {
      break;
    }
    open = co_await client.write_within(Exchange::kPatience, bytes);
  }
}

}  // namespace

Task<> relay(Exchange& exchange, const RelayContext& context, std::string head,
             agent::RawChannel& guest) {
  UpstreamWriter to_guest(guest.stream);
  ReplyFilter filter(exchange.head(), context);
  co_await agent::first_of(pass_request(exchange, std::move(head), guest.stream),
                           pass_reply(guest, filter, exchange));
  if (filter.status() == 101) {
    Stream& client = exchange.upgrade();
    co_await agent::first_of(pass_frames_in(client, exchange.surplus(), to_guest),
                             pass_frames_out(guest.stream, client));
  }
}

}  // namespace mayfly::api::http::preview
