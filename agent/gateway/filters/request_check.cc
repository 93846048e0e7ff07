#include "agent/gateway/filters/request_check.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace mayfly::agent::gateway {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kInAddress = "0123456789abcdefABCDEF:.";
constexpr std::string_view kInName =
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-._";

/// The headers that say where a request goes and where it ends.
constexpr std::array<std::string_view, 3> kRoutingFields = {"host", "content-length",
                                                            "transfer-encoding"};

bool is_made_of(std::string_view text, std::string_view alphabet) {
  return !text.empty() && text.find_first_not_of(alphabet) == text.npos;
}

std::string_view host_in(std::string_view authority) {
  std::string_view host = authority;
  const std::size_t colon = host.find_last_not_of(kDigits);
  if (colon != host.npos && host[colon] == ':') {
    host = host.substr(0, colon);
  }
  const bool is_bracketed = host.starts_with('[') && host.ends_with(']') && host.contains(':');
  if (is_bracketed) {
    host = host.substr(1, host.size() - 2);
  }
  if (host.size() > 255 || !is_made_of(host, is_bracketed ? kInAddress : kInName)) {
    refuse("the HTTP request is for \"{}\", which is not a host", base::printable(authority));
  }
  return host;
}

void check_hosts(const CheckHost& check, const Head& head) {
  if (const Field* host = only_field(head, "host")) {
    check(host_in(host->value));
  } else if (!head.is_http_1_0) {
    refuse("the HTTP request has no Host header");
  }
  std::string_view target = head.target;
  if (target.starts_with('/') || target == "*") {
    return;
  }
  const std::size_t scheme_end = target.find("://");
  if (scheme_end == target.npos || !is_made_of(target.substr(0, scheme_end), kInName)) {
    refuse("the HTTP request's target is neither a path nor a URL");
  }
  target.remove_prefix(scheme_end + 3);
  check(host_in(target.substr(0, target.find_first_of("/?"))));
}

/// Returns whether the request has a body.
bool check_framing(const Head& head) {
  const Field* length = only_field(head, "content-length");
  const Field* coding = only_field(head, "transfer-encoding");
  if (length && !is_made_of(length->value, kDigits)) {
    refuse("the HTTP request's Content-Length is not a number");
  }
  if (coding && (length || head.is_http_1_0 || base::fold(coding->value) != "chunked")) {
    refuse("Transfer-Encoding must be \"chunked\", in HTTP/1.1, with no Content-Length");
  }
  // A proxy in front of the server would drop the headers that Connection lists.
  for (const Field& field : head.fields) {
    const auto is_listed = [&](std::string_view name) {
      return base::fold(field.value).contains(name);
    };
    if (field.is("connection") && std::ranges::any_of(kRoutingFields, is_listed)) {
      refuse("the HTTP request's Connection header lists one that must reach the server");
    }
  }
  return coding || (length && !is_made_of(length->value, "0"));
}

void check_head(const CheckHost& check, Head& head) {
  const std::string method = base::fold(head.method);
  if (method == "connect") {
    refuse("HTTP's CONNECT is not relayed. Allow the host itself, and connect without a proxy");
  }
  // Servers differ on whether the reply to this has a body.
  if (method == "head" && head.method != "HEAD") {
    refuse("the HTTP method {} must be in capitals", head.method);
  }
  const bool has_body = check_framing(head);
  check_hosts(check, head);
  std::erase_if(head.fields, [&](const Field& field) {
    return field.is("http2-settings") ||
           (field.is("upgrade") && (has_body || base::fold(field.value) != "websocket"));
  });
}

class RequestCheck final : public RequestHeadFilter {
 public:
  using RequestHeadFilter::RequestHeadFilter;

  void on_request(Part& part) override {
    RequestHeadFilter::on_request(part);
    for (const Field& field : part.trailers) {
      if (std::ranges::any_of(kRoutingFields, [&](auto name) { return field.is(name); })) {
        refuse("the HTTP request has {} among its trailers", field.name);
      }
    }
  }
};

}  // namespace

std::unique_ptr<Filter> make_request_check(CheckHost check) {
  return std::make_unique<RequestCheck>(std::bind_front(check_head, std::move(check)));
}

const Field* only_field(const Head& request, std::string_view name) {
  const Field* found = nullptr;
  for (const Field& field : request.fields) {
    if (field.is(name)) {
      if (found != nullptr) {
        refuse("the HTTP request has more than one {} header", field.name);
      }
      found = &field;
    }
  }
  return found;
}

}  // namespace mayfly::agent::gateway
