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

std::optional<ServerUrl> origin_of(const urls::url_view& url) {
  const bool is_https = url.scheme_id() == urls::scheme::https;
  const auto host = gateway::canonical_host(std::string(url.encoded_host()));
  // Boost 1.81 lets some numbers over 65535 wrap round, so the digits are compared too.
  const std::uint16_t port = url.has_port() ? url.port_number() : default_port(is_https);
  const bool is_port_valid =
      port > 0 &&
      (!url.has_port() || std::strtoul(std::string(url.port()).c_str(), {}, 10) == port);
  if ((!is_https && url.scheme_id() != urls::scheme::http) || !host || !is_port_valid ||
      url.has_userinfo()) {
    return std::nullopt;
  }
  return ServerUrl{.is_https = is_https, .server = {*host, port}};
}

/// The URL is not repeated, since it may hold a password.
[[noreturn]] void refuse_url(std::string_view what) {
  base::fail(base::ErrorKind::kInvalid,
             "{} must be a URL such as https://host.example.org:2379, with no user or query", what);
}

}  // namespace

std::optional<ServerUrl> ServerUrl::try_parse(std::string_view text) {
  const auto parts = urls::parse_uri(text);
  auto url =
      parts && !parts->has_query() && !parts->has_fragment() ? origin_of(*parts) : std::nullopt;
  if (url) {
    url->path = std::string(parts->encoded_path());
    url->path.erase(url->path.find_last_not_of('/') + 1);
  }
  return url;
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
  const auto parts = urls::parse_uri(text);
  const auto origin = parts ? origin_of(*parts) : std::nullopt;
  if (!origin) {
    refuse_url(what);
  }
  const std::string target(parts->encoded_target());
  return {*origin, target.starts_with('/') ? target : "/" + target};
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
