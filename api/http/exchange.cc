#include "api/http/exchange.h"

#include "api/http/chunks.h"
#include "base/error.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;

constexpr auto kHeadLimit = 30s;

std::string_view reason_for(int status) {
  static const std::map<int, std::string_view> kReasons = {{200, "OK"},
                                                           {400, "Bad Request"},
                                                           {401, "Unauthorized"},
                                                           {404, "Not Found"},
                                                           {409, "Conflict"},
                                                           {413, "Content Too Large"},
                                                           {503, "Service Unavailable"}};
  return kReasons.at(status);
}

}  // namespace

Task<bool> Exchange::read_head(std::string surplus) {
  parser_.feed(surplus);
  co_await agent::within(kHeadLimit, fill_head());
  if (parser_.has_begun() && !parser_.has_head()) {
    base::fail(ErrorKind::kInvalid, "the request's headers did not arrive whole");
  }
  co_return parser_.has_head();
}

Task<std::string> Exchange::read_body(std::size_t limit) {
  std::string body = parser_.take_body();
  while (std::max<std::uint64_t>(body.size(), head().content_length) <= limit) {
    if (parser_.is_done()) {
      co_return body;
    }
    const bool came = co_await agent::within(kPatience, fill());
    if (!came) {
      base::fail(ErrorKind::kInvalid, "the request's body stalled for {} s", kPatience.count());
    }
    body += parser_.take_body();
  }
  base::fail(ErrorKind::kTooLarge,
             "the request is larger than the limit of {} bytes. `mayfly run --put` takes files of "
             "any size",
             limit);
}

Task<std::string> Exchange::read_some() {
  std::string piece = parser_.take_body();
  while (piece.empty() && !parser_.is_done()) {
    co_await fill();
    piece = parser_.take_body();
  }
  co_return piece;
}

Task<> Exchange::until_hang_up() {
  while (!parser_.is_done()) {
    co_await body_read_.wait();
  }
  // A client may send its next requests early, but only so much of them is held.
  while (!hung_up_ && surplus().size() < protocol::kChunkSize) {
    co_await fill();
  }
  if (!hung_up_) {
    co_await agent::until_cancelled();
  }
}

Task<> Exchange::reply_json(int status, std::string body, std::string_view extra_fields) {
  std::string reply = start_reply(status, "application/json");
  reply += fmt::format("{}Content-Length: {}\r\n\r\n", extra_fields, body.size() + 1);
  if (head().method != "HEAD") {
    reply.append(body).append("\n");
  }
  body = {};
  co_await write(reply);
  reply_ended_ = true;
}

Task<> Exchange::reply_piece(std::string_view content_type, std::string bytes, bool last) {
  if (std::exchange(last_piece_sent_, last_piece_sent_ || last)) {
    co_return;
  }
  std::string out;
  if (!replied_) {
    out = start_reply(200, content_type) + "Transfer-Encoding: chunked\r\n\r\n";
  }
  out.append(chunk_of(bytes)).append(last ? kLastChunk : "");
  co_await write(out);
  reply_ended_ |= last;
}

bool Exchange::is_reusable() const {
  return reply_ended_ && !hung_up_ && parser_.is_done() && head().keep_alive && !head().is_http_1_0;
}

Task<> Exchange::fill() {
  if (parser_.has_head() && !parser_.is_done() && !replied_ && !std::exchange(continued_, true) &&
      base::fold(head().field("expect")) == "100-continue") {
    co_await write("HTTP/1.1 100 Continue\r\n\r\n");
  }
  const std::string_view bytes = co_await stream_.read();
  parser_.feed(bytes);
  if (bytes.empty()) {
    hung_up_ = true;
    if (parser_.has_begun()) {
      parser_.finish();
    }
  }
  if (parser_.is_done()) {
    body_read_.notify();
  }
}

Task<> Exchange::fill_head() {
  while (!parser_.has_head() && !hung_up_) {
    co_await fill();
  }
}

Task<> Exchange::write(std::string_view bytes) {
  while (writing_) {
    co_await write_ended_.wait();
  }
  writing_ = true;
  const base::ScopeExit let_others_write([this] {
    writing_ = false;
    write_ended_.notify();
  });

  // A write that is cancelled half way must not be followed by another.
  bool sent = !std::exchange(write_failed_, true);
  for (std::size_t at = 0; sent && at < bytes.size(); at += base::kMiB) {
    sent = co_await stream_.write_within(kPatience, bytes.substr(at, base::kMiB));
  }
  if (!sent) {
    base::fail(ErrorKind::kConflict, "the client has stopped reading");
  }
  write_failed_ = false;
}

std::string Exchange::start_reply(int status, std::string_view content_type) {
  replied_ = true;
  const bool closes = !parser_.is_done() || !head().keep_alive;
  return fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\n{}", status, reason_for(status),
                     content_type, closes ? "Connection: close\r\n" : "");
}

}  // namespace mayfly::api::http
