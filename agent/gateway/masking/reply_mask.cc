#include "agent/gateway/masking/reply_mask.h"

#include <utility>

#include "agent/gateway/filters/filter_chain.h"

namespace mayfly::agent::gateway {
namespace {

bool accepts_gzip(const Head& request) {
  std::string list = request.folded("accept-encoding") + ",";
  std::erase(list, ' ');
  return list.contains("gzip") && !list.contains("gzip;q=0,") && !list.contains("gzip;q=0.0,");
}

}  // namespace

void ReplyMask::on_request(Part& part) {
  if (!part.head) {
    return;
  }
  Head& request = *part.head;
  // Escaping a character takes up to six, or more if it is done twice.
  Expectation expected{.is_upgrade = !request.folded("upgrade").empty(),
                       .is_http_1_0 = request.is_http_1_0,
                       .range = widen_range(request, 1024 + 6 * patterns_.longest())};
  // A part of a compressed body cannot be searched. And its size, which is all that HEAD gives,
  // tells how much a guess in it has in common with the secret.
  expected.accepts_compression =
      !expected.range && request.method != "HEAD" && accepts_gzip(request);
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

void ReplyMask::on_reply(Part& part) {
  try {
    if (part.is_websocket) {
      part.body = frames_.pass(part.body);
    } else if (part.head) {
      begin_reply(part);
    }
    if (reply_) {
      reply_->filter(part);
    }
  } catch (const base::Error& error) {
    fail_unsearchable_reply(error);
  }
  if (part.state == Part::State::kComplete) {
    reply_.reset();
  }
}

void ReplyMask::begin_reply(Part& part) {
  Head& head = *part.head;
  // A server may also speak unasked, as with a 408.
  const Expectation expected = expected_.empty() ? Expectation() : expected_.front();
  if (head.status == 101 &&
      (!expected.is_upgrade || !head.folded("sec-websocket-extensions").empty())) {
    refuse("it switches to a protocol or an extension that was not asked for");
  }
  if (head.status / 100 != 1 && !expected_.empty()) {
    expected_.pop_front();
  }
  if (part.state != Part::State::kComplete || !part.body.empty() || !part.trailers.empty()) {
    reply_.emplace(patterns_, std::move(head), expected);
    part.head.reset();
    return;
  }
  if (head.status == 206 && expected.range) {
    narrow_range(head, *expected.range);
  }
  mask_head(patterns_, head);
}

}  // namespace mayfly::agent::gateway
