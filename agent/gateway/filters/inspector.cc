#include "agent/gateway/filters/inspector.h"

#include <algorithm>
#include <utility>

#include "agent/gateway/filters/tls_watch.h"

namespace mayfly::agent::traffic {

std::string_view Inspector::from_guest(std::string_view& bytes) {
  if (protocol_ == Protocol::kUnknown) {
    return identify(bytes);
  }
  return watch_ ? watch_->from_guest(bytes) : std::exchange(bytes, {});
}

void Inspector::from_server(std::string_view bytes) {
  if (watch_) {
    watch_->from_server(bytes);
  } else {
    server_spoke_first_ = true;
  }
}

std::string_view Inspector::identify(std::string_view& bytes) {
  const bool is_all_kept = sent_ <= MessageParser::kMaxHeadBytes;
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
      watch_as(Protocol::kTls, std::make_unique<TlsWatch>(check_));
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
  watch_as(Protocol::kHttp, std::make_unique<HttpWatch>(check_, amend_, sent_ - blank));
  if (!is_all_kept) {
    refuse("the HTTP headers are larger than the limit of {} bytes", MessageParser::kMaxHeadBytes);
  }
  bytes = start_;
  return {};
}

void Inspector::watch_as(Protocol protocol, std::unique_ptr<Watch> watch) {
  protocol_ = protocol;
  watch_ = std::move(watch);
  if (server_spoke_first_) {
    watch_->from_server({});
  }
}

}  // namespace mayfly::agent::traffic
