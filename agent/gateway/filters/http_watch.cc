#include "agent/gateway/filters/http_watch.h"

#include <algorithm>
#include <utility>

#include "agent/gateway/filters/request.h"

namespace mayfly::agent::traffic {

std::string_view HttpWatch::from_guest(std::string_view& bytes) {
  if (is_upgraded_) {
    return std::exchange(bytes, {});
  }
  if (!request_) {
    bytes.remove_prefix(std::min(bytes.find_first_not_of("\r\n"), bytes.size()));
    if (bytes.empty()) {
      return {};
    }
    request_.emplace(MessageParser::Kind::kRequest);
    in_head_ = true;
  }
  passed_.clear();
  while (!bytes.empty() && !request_->is_done()) {
    pass_body(request_->take(bytes));
    if (in_head_ && request_->has_head()) {
      pass_head(request_->head());
    }
  }
  if (request_->is_done()) {
    if (is_chunked_) {
      passed_ += last_chunk_text(request_->trailers());
    }
    request_.reset();
  }
  return passed_;
}

void HttpWatch::pass_head(Head& head) {
  vet_request(head, check_);
  if (amend_) {
    amend_(head);
  }
  is_chunked_ = head.only("transfer-encoding") != nullptr;
  const Asked asked{.is_head = head.method == "HEAD",
                    .is_upgrade = head.only("upgrade") != nullptr};
  if (follows_replies_) {
    unanswered_.push_back(asked);
  }
  passed_.append(head_text(head), std::exchange(sent_, 0));
  in_head_ = false;
}

void HttpWatch::pass_body(std::string_view body) {
  if (is_chunked_ && !body.empty()) {
    passed_.append(fmt::format("{:x}\r\n", body.size())).append(body).append("\r\n");
  } else {
    passed_ += body;
  }
}

void HttpWatch::from_server(std::string_view bytes) {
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

void HttpWatch::follow_reply(std::string_view& bytes) {
  if (unanswered_.empty()) {
    lose_track();
    return;
  }
  const Asked asked = unanswered_.front();
  if (!reply_) {
    reply_.emplace(asked.is_head ? MessageParser::Kind::kReplyToHead : MessageParser::Kind::kReply);
  }
  reply_->take(bytes);
  if (!reply_->is_done()) {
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

void HttpWatch::lose_track() {
  follows_replies_ = false;
  unanswered_.clear();
  reply_.reset();
}

bool HttpWatch::waits_for_server() const {
  return !request_ && !unanswered_.empty() &&
         (unanswered_.back().is_upgrade || unanswered_.size() >= kMaxUnanswered);
}

bool HttpWatch::may_answer() const {
  return follows_replies_ && !reply_ && unanswered_.size() == (in_head_ ? 0 : 1);
}

}  // namespace mayfly::agent::traffic
