#include "agent/gateway/protocols/inspector.h"

#include <algorithm>
#include <array>
#include <utility>

namespace mayfly::agent::gateway {
namespace {

/// With these, servers also take a line that has no version. RTSP shares OPTIONS with HTTP.
constexpr std::array<std::string_view, 7> kUsualMethods = {"GET",    "HEAD",  "POST", "PUT",
                                                           "DELETE", "PATCH", "TRACE"};
constexpr std::size_t kMethodBytesKept = 8;
constexpr std::string_view kVersionStart = " http/";

/// All that Python's server splits a line at.
bool is_blank(char c) {
  return (c >= '\t' && c <= '\r') || (c >= '\x1c' && c <= ' ') || c == '\x85' || c == '\xa0';
}

char in_lower_case(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

bool is_in_token(char c) {
  return (in_lower_case(c) >= 'a' && in_lower_case(c) <= 'z') || (c >= '0' && c <= '9') ||
         std::string_view("!#$%&'*+-.^_`|~").contains(c);
}

}  // namespace

std::optional<bool> FirstLine::is_http(std::string_view more) {
  for (const char c : more) {
    if (stage_ != Stage::kAfterMethod && is_in_token(c)) {
      stage_ = Stage::kMethod;
      if (method_.size() < kMethodBytesKept) {
        method_ += c;
      }
    } else if (stage_ != Stage::kAfterMethod && !is_blank(c)) {
      return false;
    } else if (stage_ != Stage::kBefore) {
      stage_ = Stage::kAfterMethod;
      if (const std::optional<bool> verdict = after_method(c)) {
        return verdict;
      }
    }
  }
  return std::nullopt;
}

std::optional<bool> FirstLine::after_method(char c) {
  if (c == '\n') {
    return false;
  }
  if (is_blank(c)) {
    matched_ = 1;
  } else {
    matched_ = in_lower_case(c) == kVersionStart[matched_] ? matched_ + 1 : 0;
  }
  if (matched_ == kVersionStart.size() ||
      (c == '/' && std::ranges::find(kUsualMethods, method_) != kUsualMethods.end())) {
    return true;
  }
  return std::nullopt;
}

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

std::uint64_t Inspector::may_skip_from_server() const {
  if (http_) {
    return filters_.reads_replies() ? 0 : http_->may_skip_from_server();
  }
  return (tls_ ? tls_->has_seen_enough() : server_spoke_first_) ? UINT64_MAX : 0;
}

void Inspector::skip_from_server(std::size_t count) {
  if (http_) {
    http_->skip_from_server(count);
  }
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
