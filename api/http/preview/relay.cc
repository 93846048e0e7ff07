#include "api/http/preview/relay.h"

#include "base/error.h"

namespace mayfly::api::http::preview {
namespace {

[[noreturn]] void refuse_reply(std::string_view why) {
  throw base::Error(base::ErrorKind::kGuestFailed, std::string(why));
}

bool is_interim(int status) { return status / 100 == 1 && status != 101; }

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

void ReplyFilter::start_parser() {
  parser_.emplace(request_.method == "HEAD" ? Parser::Kind::kReplyToHead : Parser::Kind::kReply);
}

std::string ReplyFilter::pass(std::string_view bytes, bool closes) {
  std::string out;
  try {
    parse(bytes);
    if (status_ == 0 && parser_->has_head()) {
      out = pass_head(closes);
    }
  } catch (const base::Error& error) {
    base::fail(base::ErrorKind::kGuestFailed,
               "the server on the sandbox's port {} gave no usable reply: {}", context_.port,
               error.what());
  }
  if (status_ == 0 || done_) {
    return out;
  }
  if (const std::string body = parser_->take_body(); !body.empty()) {
    out += in_chunks_ ? chunk_of(body) : body;
  }
  done_ = parser_->is_done();
  return out.append(done_ && in_chunks_ ? kLastChunk : "");
}

void ReplyFilter::parse(std::string_view bytes) {
  if (bytes.empty() && !parser_->has_begun()) {
    refuse_reply("it closed the connection");
  }
  if (bytes.empty()) {
    parser_->finish();
  }
  parser_->feed(bytes);
  while (parser_->is_done() && is_interim(parser_->head().status)) {
    if (++interim_replies_ > kMaxInterimReplies) {
      refuse_reply("it sent only interim replies");
    }
    const std::string rest = parser_->surplus();
    start_parser();
    parser_->feed(rest);
  }
}

std::string ReplyFilter::pass_head(bool closes) {
  const Head& reply = parser_->head();
  if (reply.status < 100 || reply.status > 599) {
    refuse_reply("its status is not one of HTTP's");
  }
  if (reply.status == 101 && !asks_for_websocket(request_)) {
    refuse_reply("it switched protocols unasked");
  }
  if (!has_plain_coding(reply)) {
    refuse_reply("its Transfer-Encoding is not chunked");
  }
  status_ = reply.status;
  std::string out = fmt::format("HTTP/1.1 {} {}\r\n{}", status_, reply.reason,
                                fields_for_client(reply, context_));
  if (status_ == 101) {
    done_ = true;
    return out + "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n" + parser_->surplus();
  }

  // Some clients read no body after a 205, and would take one for their next reply.
  done_ = request_.method == "HEAD" || status_ == 204 || status_ == 205 || status_ == 304;
  if (status_ == 205) {
    out += "Content-Length: 0\r\n";
  } else if (reply.has("content-length") && status_ != 204 && status_ != 304) {
    out += fmt::format("Content-Length: {}\r\n", reply.content_length);
  } else if (!done_ && !request_.is_http_1_0) {
    in_chunks_ = true;
    out += "Transfer-Encoding: chunked\r\n";
  }
  return out + (closes ? "Connection: close\r\n\r\n" : "\r\n");
}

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
