#include "agent/gateway/protocols/inspector.h"

#include <algorithm>
#include <utility>

namespace mayfly::agent::gateway {

std::string_view Inspector::from_guest(std::string_view& bytes) {
  if (protocol_ == Protocol::kUnknown) {
    return identify(bytes);
  }
  if (http_) {
    return http_->from_guest(bytes);
  }
  return tls_ ? tls_->from_guest(bytes) : std::exchange(bytes, {});
}

void Inspector::from_server(std::string_view bytes) {
  if (http_) {
    http_->from_server(bytes);
  } else if (tls_) {
    tls_->from_server(bytes);
  } else {
    server_spoke_first_ = true;
  }
}

bool Inspector::waits_for_server() const {
  return http_ ? http_->waits_for_server() : tls_ && tls_->waits_for_server();
}

std::string_view Inspector::identify(std::string_view& bytes) {
  const bool is_all_kept = sent_ <= kMaxHeadBytes;
  if (is_all_kept) {
    start_ += bytes;
  }
  if (sent_ == 0) {
    const std::optional<bool> is_tls = starts_as_tls(start_);
    if (!is_tls.has_value()) {
      bytes = {};
      return {};
    }
    bytes = start_;
    if (*is_tls) {
      tls_.emplace(check_);
      settle_on(Protocol::kTls);
      return {};
    }
  }

  const std::optional<bool> is_http = first_line_.is_http(bytes);
  if (!is_http.value_or(false)) {
    // Holding back an unfinished line would stall every protocol that has no lines.
    protocol_ = is_http.has_value() ? Protocol::kOther : Protocol::kUnknown;
    sent_ += bytes.size();
    return std::exchange(bytes, {});
  }
  const std::size_t blank = std::min(start_.find_first_not_of("\r\n"), sent_);
  http_.emplace(filters_, sent_ - blank);
  settle_on(Protocol::kHttp);
  if (!is_all_kept) {
    refuse("the HTTP headers are larger than the limit of {} bytes", kMaxHeadBytes);
  }
  bytes = start_;
  return {};
}

void Inspector::settle_on(Protocol protocol) {
  protocol_ = protocol;
  if (server_spoke_first_) {
    from_server({});
  }
}

}  // namespace mayfly::agent::gateway
