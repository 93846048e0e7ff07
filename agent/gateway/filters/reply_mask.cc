#include "agent/gateway/filters/reply_mask.h"

#include <algorithm>
#include <utility>

#include "agent/gateway/filters/refusal.h"

namespace mayfly::agent::traffic {
namespace {

bool accepts_gzip(const Head& request) {
  std::string list = request.folded("accept-encoding") + ",";
  std::erase(list, ' ');
  return list.contains("gzip") && !list.contains("gzip;q=0,") && !list.contains("gzip;q=0.0,");
}

}  // namespace

void ReplyMask::expect_reply_to(Head& request) {
  if (expected_.size() == kMaxExpected) {
    refuse("more than {} HTTP requests are waiting for their replies", kMaxExpected);
  }
  is_http_ = true;
  // Escaping a character takes up to six, or more if it is done twice.
  Expectation expected{.is_head = request.method == "HEAD",
                       .is_upgrade = !request.folded("upgrade").empty(),
                       .is_http_1_0 = request.is_http_1_0,
                       .range = widen_range(request, 1024 + 6 * patterns_.longest())};
  // A part of a compressed body cannot be searched. And its size, which is all that HEAD gives,
  // tells how much a guess in it has in common with the secret.
  expected.accepts_compression = !expected.range && !expected.is_head && accepts_gzip(request);
  if (!request.folded("accept-encoding").empty()) {
    request.set("Accept-Encoding", expected.accepts_compression ? "gzip" : "identity");
  }
  request.remove("te");
  request.remove("sec-websocket-extensions");
  // Such a client knows no chunks, so only the connection's end can end a reply of a new length.
  if (request.is_http_1_0) {
    request.set("Connection", "close");
  }
  expected_.push_back(expected);
}

void ReplyMask::pause() {
  if (reply_) {
    reply_->pause();
  }
}

void ReplyMask::hang_up(bool is_orderly) { hang_up_ = is_orderly; }

std::optional<std::chrono::milliseconds> ReplyMask::patience() const {
  return reply_ ? reply_->patience() : std::nullopt;
}

std::optional<std::string> ReplyMask::next() {
  try {
    return step();
  } catch (const base::Error& error) {
    base::fail(base::ErrorKind::kSystem, "the server's reply cannot be cleared of secrets: {}",
               error.what());
  }
}

std::optional<std::string> ReplyMask::step() {
  if (reply_ && hang_up_) {
    reply_->hang_up(*std::exchange(hang_up_, std::nullopt));
  }
  if (reply_ && reply_->has_work()) {
    std::string out = reply_->step();
    if (reply_->is_done()) {
      reply_.reset();
    }
    return out;
  }
  if (unread_.empty()) {
    return std::nullopt;
  }
  if (!is_http_) {
    return std::string(std::exchange(unread_, {}));
  }
  if (frames_) {
    return frames_->pass(std::exchange(unread_, {}));
  }
  if (!reply_) {
    return read_head();
  }
  read_body();
  return std::string();
}

std::string ReplyMask::read_head() {
  // A server may also speak unasked, as with a 408.
  const Expectation expected = expected_.empty() ? Expectation() : expected_.front();
  if (!parser_) {
    unread_.remove_prefix(std::min(unread_.find_first_not_of("\r\n"), unread_.size()));
    if (unread_.empty()) {
      return {};
    }
    parser_.emplace(expected.is_head ? MessageParser::Kind::kReplyToHead
                                     : MessageParser::Kind::kReply);
  }
  while (!unread_.empty() && !parser_->has_head()) {
    parser_->take(unread_);
  }
  return parser_->has_head() ? pass_head(expected) : "";
}

std::string ReplyMask::pass_head(const Expectation& expected) {
  Head head = std::move(parser_->head());
  if (head.status == 101) {
    if (!expected.is_upgrade || !head.folded("sec-websocket-extensions").empty()) {
      refuse("it switches to a protocol or an extension that was not asked for");
    }
    frames_.emplace(patterns_);
  }
  if (head.status / 100 != 1 && !expected_.empty()) {
    expected_.pop_front();
  }
  if (!parser_->is_done()) {
    reply_.emplace(patterns_, std::move(head), expected);
    return {};
  }
  parser_.reset();
  if (head.status == 206 && expected.range) {
    narrow_range(head, *expected.range);
  }
  return masked_head(patterns_, head);
}

void ReplyMask::read_body() {
  while (!unread_.empty() && !parser_->is_done()) {
    reply_->push(parser_->take(unread_));
  }
  if (parser_->is_done()) {
    reply_->end(parser_->trailers());
    parser_.reset();
  }
}

}  // namespace mayfly::agent::traffic
