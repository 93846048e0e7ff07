#include "agent/gateway/protocols/http_inspector.h"

#include <algorithm>
#include <utility>

#include "agent/gateway/filters/request_check.h"

namespace mayfly::agent::gateway {

std::string_view HttpInspector::from_guest(std::string_view& bytes) {
  passed_.clear();
  if (is_upgraded_) {
    pass({.body = std::string(std::exchange(bytes, {})), .is_websocket = true});
    return passed_;
  }
  if (!request_) {
    bytes.remove_prefix(std::min(bytes.find_first_not_of("\r\n"), bytes.size()));
    if (bytes.empty()) {
      return {};
    }
    request_.emplace(Parser::Kind::kRequest, kMaxHeadBytes);
    in_head_ = true;
  }
  while (!bytes.empty() && !request_->is_done()) {
    pass(read_part(*request_, bytes, false));
  }
  if (request_->is_done()) {
    request_.reset();
  }
  return passed_;
}

void HttpInspector::pass(Part part) {
  filters_.filter_request(part);
  writer_.write(part, passed_);
  if (part.head) {
    passed_.erase(0, std::exchange(sent_, 0));
    note_request(*std::move(part.head));
  }
}

void HttpInspector::note_request(Head head) {
  const Asked asked{.is_head = head.method == "HEAD",
                    .is_upgrade = only_field(head, "upgrade") != nullptr};
  if (follows_replies_) {
    unanswered_.push_back(asked);
  }
  in_head_ = false;
  last_head_ = std::move(head);
}

std::string_view HttpInspector::append_filters(Filters more) {
  Part part;
  if (!passed_.empty()) {
    part.head = std::move(last_head_);
  }
  filters_.append(std::move(more), part);
  if (part.head) {
    constexpr std::string_view kEndOfHead = "\r\n\r\n";
    passed_.replace(0, passed_.find(kEndOfHead) + kEndOfHead.size(), head_text(*part.head));
    unanswered_.clear();
    note_request(*std::move(part.head));
  }
  return passed_;
}

void HttpInspector::from_server(std::string_view bytes) {
  if (bytes.empty()) {
    lose_track();
  }
  try {
    while (follows_replies_ && !bytes.empty()) {
      follow_reply(bytes);
    }
  } catch (const base::Error&) {
    lose_track();
  }
}

void HttpInspector::follow_reply(std::string_view& bytes) {
  if (unanswered_.empty()) {
    lose_track();
    return;
  }
  const Asked asked = unanswered_.front();
  if (!reply_) {
    reply_.emplace(asked.is_head ? Parser::Kind::kReplyToHead : Parser::Kind::kReply,
                   kMaxHeadBytes);
  }
  if (!take_reply(bytes)) {
    return;
  }
  const int status = reply_->head().status;
  reply_.reset();
  if (status == 101) {
    is_upgraded_ = asked.is_upgrade;
    lose_track();
  } else if (status / 100 != 1) {
    unanswered_.pop_front();
  }
}

/// Returns whether the reply is complete.
bool HttpInspector::take_reply(std::string_view& bytes) {
  if (body_left_ > 0) {
    const std::size_t count = std::min<std::uint64_t>(body_left_, bytes.size());
    bytes.remove_prefix(count);
    body_left_ -= count;
    return body_left_ == 0;
  }
  const bool had_head = reply_->has_head();
  reply_->take(bytes);
  if (!had_head && reply_->has_head() && !reply_->is_done() && !reply_->head().is_chunked) {
    body_left_ = reply_->head().content_length;
  }
  return reply_->is_done();
}

void HttpInspector::lose_track() {
  follows_replies_ = false;
  unanswered_.clear();
  reply_.reset();
}

}  // namespace mayfly::agent::gateway
