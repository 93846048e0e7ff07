#include "agent/gateway/filters/filter_chain.h"

#include <algorithm>
#include <utility>

namespace mayfly::agent::gateway {

Part read_part(Parser& parser, std::string_view& bytes, bool joins_chunks) {
  const bool had_head = parser.has_head();
  Part part;
  try {
    while (!bytes.empty() && !parser.is_done() && parser.has_head() == had_head &&
           (joins_chunks || part.body.empty())) {
      part.body += parser.take(bytes);
    }
  } catch (const base::Error& error) {
    refuse("{}", error.what());
  }
  if (parser.has_head() && !had_head) {
    part.head = parser.take_head();
  }
  if (parser.is_done()) {
    part.trailers = parser.trailers();
    part.state = Part::State::kComplete;
  }
  return part;
}

bool ends_with_connection(const Head& reply) {
  return reply.folded("transfer-encoding").empty() && reply.folded("content-length").empty();
}

void fail_unsearchable_reply(const base::Error& why) {
  base::fail(base::ErrorKind::kSystem, "the server's reply cannot be cleared of secrets: {}",
             why.what());
}

std::string head_text(const Head& head) {
  const std::string_view version = head.is_http_1_0 ? "HTTP/1.0" : "HTTP/1.1";
  const std::string fields = fields_text(head.fields);
  return head.method.empty()
             ? fmt::format("{} {:03} {}\r\n{}", version, head.status, head.reason, fields)
             : fmt::format("{} {} {}\r\n{}", head.method, head.target, version, fields);
}

void PartWriter::write(Part& part, std::string& out, bool has_body) {
  if (part.head) {
    is_chunked_ = has_body && part.head->folded("transfer-encoding").ends_with("chunked");
    out += head_text(*part.head);
  }
  if (is_chunked_ && !part.body.empty()) {
    part.body = chunk_of(part.body);
  }
  if (out.empty()) {
    out = std::move(part.body);
  } else {
    out += part.body;
  }
  if (is_chunked_ && part.state == Part::State::kComplete) {
    out += "0\r\n" + fields_text(part.trailers);
  }
}

void FilterChain::append(Filters more, Part& passed) {
  const std::size_t first = filters_.size();
  std::ranges::move(more, std::back_inserter(filters_));
  awaited_.clear();
  filter_request_from(first, passed);
}

void FilterChain::filter_request_from(std::size_t first, Part& part) {
  for (std::size_t i = first; i < filters_.size(); ++i) {
    filters_[i]->on_request(part);
  }
  if (!part.head || std::ranges::none_of(filters_, &Filter::reads_replies)) {
    return;
  }
  if (awaited_.size() == kMaxAwaited) {
    refuse("more than {} HTTP requests are waiting for their replies", kMaxAwaited);
  }
  reads_replies_ = true;
  awaited_.push_back(part.head->method == "HEAD" ? Parser::Kind::kReplyToHead
                                                 : Parser::Kind::kReply);
}

void FilterChain::pause() {
  if (reply_ && reply_->has_head()) {
    untold_ = Part::State::kPaused;
  }
}

void FilterChain::hang_up(bool is_orderly) {
  if (reply_ && reply_->has_head()) {
    untold_ = is_orderly && ends_with_connection_ ? Part::State::kComplete : Part::State::kCutOff;
  }
}

std::optional<std::chrono::milliseconds> FilterChain::patience() const {
  std::optional<std::chrono::milliseconds> least;
  for (const auto& filter : filters_) {
    if (const auto patience = filter->patience()) {
      least = std::min(*patience, least.value_or(*patience));
    }
  }
  return least;
}

std::optional<std::string> FilterChain::next() {
  Part part;
  // The backlog that is nearest to the guest goes first, so that none can grow.
  auto end = std::ranges::find_if(filters_, &Filter::has_backlog);
  if (end != filters_.end()) {
    ++end;
  } else if (untold_) {
    part.state = *untold_;
    untold_.reset();
  } else if (!unread_.empty()) {
    part = read_reply();
  } else {
    return std::nullopt;
  }
  while (end != filters_.begin()) {
    (*--end)->on_reply(part);
  }
  std::string out;
  writer_.write(part, out, has_body_);
  return out;
}

Part FilterChain::read_reply() {
  if (is_websocket_) {
    return {.body = std::string(std::exchange(unread_, {})), .is_websocket = true};
  }
  if (!reply_) {
    unread_.remove_prefix(std::min(unread_.find_first_not_of("\r\n"), unread_.size()));
    if (unread_.empty()) {
      return {};
    }
    // A server may also speak unasked, as with a 408.
    reply_.emplace(awaited_.empty() ? Parser::Kind::kReply : awaited_.front(), kMaxHeadBytes);
  }
  Part part;
  try {
    part = read_part(*reply_, unread_, true);
  } catch (const base::Error& error) {
    fail_unsearchable_reply(error);
  }
  if (part.head) {
    has_body_ = !reply_->is_done();
    ends_with_connection_ = ends_with_connection(*part.head);
    is_websocket_ = part.head->status == 101;
    if (part.head->status / 100 != 1 && !awaited_.empty()) {
      awaited_.pop_front();
    }
  }
  if (reply_->is_done()) {
    reply_.reset();
  }
  return part;
}

}  // namespace mayfly::agent::gateway
