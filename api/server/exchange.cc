#include "api/server/exchange.h"

#include "base/error.h"
#include "base/text.h"

namespace mayfly::api {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;

constexpr auto kHeadLimit = 30s;

std::string_view reason_for(int status) {
  static const std::map<int, std::string_view> kReasons = {{200, "OK"},
                                                           {201, "Created"},
                                                           {202, "Accepted"},
                                                           {204, "No Content"},
                                                           {307, "Temporary Redirect"},
                                                           {400, "Bad Request"},
                                                           {401, "Unauthorized"},
                                                           {403, "Forbidden"},
                                                           {404, "Not Found"},
                                                           {405, "Method Not Allowed"},
                                                           {409, "Conflict"},
                                                           {413, "Content Too Large"},
                                                           {429, "Too Many Requests"},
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

Task<std::string> Exchange::read_some() {
  has_taken_body_ = true;
  std::string piece = parser_.take_body();
  while (piece.empty() && !parser_.is_done()) {
    co_await fill();
    piece = parser_.take_body();
  }
  co_return piece;
}

Task<std::string> Exchange::read_some_in_time() {
  has_taken_body_ = true;
  std::string piece = parser_.take_body();
  if (piece.empty() && !parser_.is_done()) {
    const bool came = co_await agent::within(kPatience, agent::into(piece, read_some()));
    if (!came) {
      base::fail(ErrorKind::kInvalid, "the request's body stalled for {} s", kPatience.count());
    }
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

Task<> Exchange::reply(int status, std::string_view content_type, std::string body,
                       std::string_view extra_fields) {
  std::string whole = start_reply(status, content_type).append(extra_fields);
  whole += status == 204 ? "\r\n" : fmt::format("Content-Length: {}\r\n\r\n", body.size());
  if (head().method != "HEAD" && body.size() > protocol::kChunkSize) {
    // Joining the two would copy the body.
    unsent_.push_back(std::exchange(whole, std::move(body)));
  } else if (head().method != "HEAD") {
    whole += body;
  }
  co_await write(std::move(whole));
  reply_ended_ = true;
}

Task<> Exchange::reply_piece(std::string_view content_type, std::string bytes, bool last) {
  if (std::exchange(last_piece_sent_, last_piece_sent_ || last)) {
    co_return;
  }
  std::string out;
  if (!has_replied()) {
    out = start_reply(200, content_type) +
          "Cache-Control: no-store\r\nTransfer-Encoding: chunked\r\n\r\n";
  }
  out.append(bytes.empty() ? "" : chunk_of(bytes)).append(last ? kLastChunk : "");
  co_await write(std::move(out));
  reply_ended_ |= last;
}

Task<> Exchange::reply_as_is(int status, std::string bytes, bool last) {
  status_ = status;
  co_await write(std::move(bytes));
  // After 101 the connection is another protocol's.
  reply_ended_ = last && status != 101;
}

Task<> Exchange::fill() {
  if (parser_.has_head() && !parser_.is_done() && !has_replied() &&
      !std::exchange(continued_, true) && base::fold(head().field("expect")) == "100-continue") {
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

Task<> Exchange::write(std::string bytes) {
  // What a cancelled write left over goes first, so the reply stays well formed.
  unsent_.push_back(std::move(bytes));
  const agent::AsyncMutex::Lock lock = co_await writers_.lock();
  while (!unsent_.empty() && !write_failed_) {
    const bool in_time = co_await agent::within(kPatience, write_a_mebibyte());
    write_failed_ |= !in_time;
  }
  if (write_failed_) {
    base::fail(ErrorKind::kConflict, "the client has stopped reading");
  }
}

Task<> Exchange::write_a_mebibyte() {
  const std::string_view bytes = unsent_.front();
  const std::size_t end = std::min(bytes.size(), sent_ + base::kMiB);
  while (sent_ < end && !write_failed_) {
    const std::size_t count = co_await stream_.write_some(bytes.substr(sent_, end - sent_));
    sent_ += count;
    write_failed_ = count == 0;
  }
  if (sent_ == bytes.size()) {
    unsent_.pop_front();
    sent_ = 0;
  }
}

std::string Exchange::start_reply(int status, std::string_view content_type) {
  status_ = status;
  // A guest chooses the bytes of files and logs, which a browser must not take for a page.
  return fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nX-Content-Type-Options: nosniff\r\n{}{}", status,
      reason_for(status), content_type, reply_fields_, will_close() ? "Connection: close\r\n" : "");
}

}  // namespace mayfly::api
