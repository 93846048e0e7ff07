#include "api/http/preview/heads.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::http::preview {
namespace {

using base::ErrorKind;

/// These are about one connection, or about framing.
constexpr auto kOwnFields = std::to_array<std::string_view>(
    {"connection", "content-length", "expect", "http2-settings", "keep-alive", "proxy-authenticate",
     "proxy-authorization", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"});

/// With these a reply would speak for its whole origin, or send a browser elsewhere on it.
constexpr auto kOriginWideFields = std::to_array<std::string_view>(
    {"accept-ch", "alt-svc", "clear-site-data", "content-security-policy",
     "content-security-policy-report-only", "link", "nel", "refresh", "report-to",
     "reporting-endpoints", "service-worker-allowed", "set-cookie", "set-cookie2", "set-login",
     "speculation-rules", "strict-transport-security", "use-as-dictionary", "www-authenticate",
     "x-content-type-options"});

/// A browser then runs nothing in the reply, and takes it for an origin of its own.
constexpr std::string_view kInertPage =
    "Content-Security-Policy: sandbox; default-src 'none'\r\nX-Content-Type-Options: nosniff\r\n";

bool is_among(const auto& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

void add_field(std::string& out, std::string_view name, std::string_view value) {
  out.append(name).append(": ").append(value).append("\r\n");
}

bool is_kept_from_guest(std::string name, const RelayContext& context) {
  // Servers in the manner of CGI cannot tell the two apart.
  std::ranges::replace(name, '_', '-');
  const bool is_for_the_api =
      !context.prefix.empty() && (name == "authorization" || name == "cookie");
  return is_for_the_api || (context.shares_cookies && name == "cookie") ||
         is_among(kOwnFields, name) || name.starts_with("x-forwarded-") || name == "forwarded" ||
         name == "x-real-ip" || name == "host" || name == "mayfly-peer";
}

std::string guest_origin(const RelayContext& context) {
  return fmt::format("http://localhost:{}", context.port);
}

/// What follows the preview's own origin in a URL. Nothing if the URL has another origin.
std::optional<std::string_view> after_own_origin(std::string_view url, const Head& request,
                                                 const RelayContext& context) {
  // Something in front of us may have ended the TLS, but nothing adds it.
  for (const std::string_view scheme : {"https", context.scheme == "https" ? "https" : "http"}) {
    const std::string origin = fmt::format("{}://{}", scheme, base::fold(request.field("host")));
    if (context.prefix.empty() && base::fold(url.substr(0, origin.size())) == origin &&
        (url.size() == origin.size() || url[origin.size()] == '/')) {
      return url.substr(origin.size());
    }
  }
  return std::nullopt;
}

/// Servers compare Origin and Referer with Host, to tell their own pages from those of other sites.
std::string url_for_guest(std::string_view url, const Head& request, const RelayContext& context) {
  if (const auto rest = after_own_origin(url, request, context)) {
    return guest_origin(context) + std::string(*rest);
  }
  // A page from that port of the browser's own machine must not pass for one of the server's.
  const std::string page = base::fold(url) + "/";
  const std::string host = fmt::format("://localhost:{}/", context.port);
  const bool is_lookalike = page.starts_with("http" + host) || page.starts_with("https" + host);
  return std::string(is_lookalike && context.prefix.empty() ? "null" : url);
}

/// The server takes itself for localhost, where the client would not find it.
std::string_view without_guest_origin(std::string_view location, std::uint16_t port) {
  for (const std::string_view scheme : {"http", "https"}) {
    const std::string origin = fmt::format("{}://localhost:{}", scheme, port);
    if (location == origin) {
      return "/";
    }
    if (location.starts_with(origin + "/") && !location.starts_with(origin + "//")) {
      return location.substr(origin.size());
    }
  }
  return location;
}

/// Whether no client could resolve the reference to a place above its first segment.
bool stays_below(std::string_view location) {
  const std::string path = base::fold(location.substr(0, location.find_first_of("?#")));
  const bool names_a_host = path.starts_with("//") || path.find(':') < path.find('/');
  return !names_a_host && !path.contains("..") && !path.contains("%2e") &&
         path.find_first_of("\\\t") == path.npos;
}

void add_location(std::string& out, std::string_view given, const RelayContext& context) {
  const std::string_view location = without_guest_origin(given, context.port);
  if (context.prefix.empty()) {
    add_field(out, "Location", location);
  } else if (stays_below(location)) {
    add_field(out, "Location",
              (location.starts_with('/') ? context.prefix : "") + std::string(location));
  } else {
    // A client would follow it with its key, to any route of the guest's choosing.
    add_field(out, "X-Guest-Location", given);
  }
}

}  // namespace

bool has_plain_coding(const Head& head) {
  return items_of(head, "transfer-encoding").size() == (head.is_chunked ? 1 : 0);
}

std::string head_for_guest(const Head& request, const RelayContext& context, const IsKey& is_key) {
  if (request.method == "CONNECT" || !request.target.starts_with('/')) {
    base::fail(ErrorKind::kInvalid, "a preview is not a proxy: ask for a path that starts with /");
  }
  if (!has_plain_coding(request)) {
    base::fail(ErrorKind::kInvalid, "the only Transfer-Encoding that is passed on is chunked");
  }
  const std::string_view target = std::string_view(request.target).substr(context.prefix.size());
  std::string out = fmt::format("{} {}{} HTTP/1.1\r\nHost: localhost:{}\r\n", request.method,
                                target.starts_with('/') ? "" : "/", target, context.port);

  const auto for_this_hop = items_of(request, "connection");
  for (const auto& [name, value] : request.fields) {
    const std::string folded = base::fold(name);
    if (!is_kept_from_guest(folded, context) && !for_this_hop.contains(folded) &&
        !holds_key(folded, value, is_key)) {
      const bool names_a_page = folded == "origin" || folded == "referer";
      add_field(out, name, names_a_page ? url_for_guest(value, request, context) : value);
    }
  }
  // Rails and Next.js compare the Origin of a form with these two, if they are there.
  const bool is_own_form = request.method != "GET" && request.method != "HEAD" &&
                           after_own_origin(request.field("origin"), request, context);
  const std::pair<std::string_view, std::string_view> forwarded[] = {
      {"X-Forwarded-Host", is_own_form ? "" : request.field("host")},
      {"X-Forwarded-Proto", is_own_form ? "" : std::string_view(context.scheme)},
      {"X-Forwarded-For", context.client_address},
      {"X-Forwarded-Prefix", context.prefix}};
  for (const auto& [name, value] : forwarded) {
    if (!value.empty()) {
      add_field(out, name, value);
    }
  }

  if (request.is_chunked) {
    add_field(out, "Transfer-Encoding", "chunked");
  } else if (request.has("content-length")) {
    add_field(out, "Content-Length", std::to_string(request.content_length));
  }
  return out + (asks_for_websocket(request) ? "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
                                            : "Connection: close\r\n\r\n");
}

std::string fields_for_client(const Head& reply, const RelayContext& context) {
  const bool is_on_api_origin = !context.prefix.empty();
  const auto for_this_hop = items_of(reply, "connection");
  std::string out(is_on_api_origin ? kInertPage : "");
  for (const auto& [name, value] : reply.fields) {
    const std::string folded = base::fold(name);
    const bool oversteps = is_on_api_origin && (is_among(kOriginWideFields, folded) ||
                                                folded.starts_with("access-control-"));
    if (context.shares_cookies && (folded == "set-cookie" || folded == "clear-site-data")) {
      continue;
    }
    if (folded == "location") {
      add_location(out, value, context);
    } else if (!oversteps && !is_among(kOwnFields, folded) && !for_this_hop.contains(folded)) {
      add_field(out, name, value);
    }
  }
  return out;
}

}  // namespace mayfly::api::http::preview
