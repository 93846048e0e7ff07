#include "agent/net/url.h"

#include <algorithm>
#include <cstdlib>

#include <boost/url/encode.hpp>
#include <boost/url/parse.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

namespace urls = boost::urls;

constexpr urls::grammar::lut_chars kPlainPathCharacters = urls::unreserved_chars + '/' - '~';

std::uint16_t default_port(bool is_https) { return is_https ? 443 : 80; }

std::optional<RequestUrl> split_url(std::string_view text) {
  // Boost 1.81 reads the host of http://1.2.3.4.example.org as 1.2.3.4. With a letter in front, it
  // takes the whole host for a name, and canonical_host() tells names from addresses.
  const std::size_t host_start = std::min(text.find("://"), text.size()) + 3;
  const bool is_marked = host_start < text.size() && text[host_start] != '[';
  const std::string marked =
      is_marked ? std::string(text).insert(host_start, "x") : std::string(text);
  const auto url = urls::parse_uri(marked);
  if (!url || !url->has_authority() || url->has_userinfo() || url->has_fragment()) {
    return std::nullopt;
  }
  // It also takes whatever follows an address or a port for a path, as in http://host:80a.
  if (!url->encoded_path().empty() && url->encoded_path().front() != '/') {
    return std::nullopt;
  }
  const bool is_https = url->scheme_id() == urls::scheme::https;
  const auto host = canonical_host(std::string(url->encoded_host()).erase(0, is_marked ? 1 : 0));
  // The digits are read here, because port_number() has no room for a number that is too large.
  const unsigned long port = url->has_port()
                                 ? std::strtoul(std::string(url->port()).c_str(), nullptr, 10)
                                 : default_port(is_https);
  if ((!is_https && url->scheme_id() != urls::scheme::http) || !host || port == 0 ||
      port > UINT16_MAX) {
    return std::nullopt;
  }
  const std::string target(url->encoded_target());
  return RequestUrl{{.is_https = is_https, .server = {*host, static_cast<std::uint16_t>(port)}},
                    target.starts_with('/') ? target : "/" + target};
}

/// The URL is not repeated, since it may hold a password.
[[noreturn]] void refuse_url(std::string_view what) {
  base::fail(base::ErrorKind::kInvalid,
             "{} must be a URL such as https://host.example.org:2379, with no user or query", what);
}

}  // namespace

std::optional<ServerUrl> ServerUrl::try_parse(std::string_view text) {
  auto url = split_url(text);
  if (!url || url->target.contains('?')) {
    return std::nullopt;
  }
  url->origin.path = url->target.substr(0, url->target.find_last_not_of('/') + 1);
  return url->origin;
}

ServerUrl ServerUrl::parse(std::string_view text, std::string_view what) {
  const auto url = try_parse(base::trim(text));
  if (!url || !std::ranges::all_of(url->path, kPlainPathCharacters)) {
    refuse_url(what);
  }
  return *url;
}

std::string ServerUrl::authority() const {
  const std::string host = server.host.contains(':') ? "[" + server.host + "]" : server.host;
  return server.port == default_port(is_https) ? host : server.text();
}

std::string ServerUrl::text() const {
  return fmt::format("{}://{}{}", is_https ? "https" : "http", authority(), path);
}

RequestUrl RequestUrl::parse(std::string_view text, std::string_view what) {
  const auto url = split_url(text);
  if (!url) {
    refuse_url(what);
  }
  return *url;
}

std::string url_encoded(std::string_view text) {
  return urls::encode(text, urls::unreserved_chars);
}

std::optional<std::string> url_decoded(std::string_view text, bool plus_is_space) {
  const auto escaped = urls::make_pct_string_view(text);
  if (!escaped) {
    return std::nullopt;
  }
  urls::encoding_opts options;
  options.space_as_plus = plus_is_space;
  return escaped->decode(options);
}

}  // namespace mayfly::agent
