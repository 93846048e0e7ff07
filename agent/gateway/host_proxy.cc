#include "agent/gateway/host_proxy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

#include "agent/gateway/address_ranges.h"
#include "agent/net/base64.h"
#include "agent/net/stream.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

constexpr std::chrono::seconds kTunnelLimit{20};
constexpr std::size_t kMaxProxyReplyBytes = 16384;

std::string_view either_variable(const char* first, const char* second) {
  for (const char* name : {first, second}) {
    if (const char* value = std::getenv(name); value != nullptr && !base::trim(value).empty()) {
      return value;
    }
  }
  return {};
}

std::optional<gateway::Rule> rule_if_valid(std::string_view text) {
  try {
    return gateway::Rule::parse(text);
  } catch (const base::Error&) {
    return std::nullopt;
  }
}

/// Unlike url_decoded(), this keeps a percent sign that starts no escape, as passwords have them.
std::string basic_credentials(std::string_view userinfo) {
  std::string plain;
  for (std::size_t i = 0; i < userinfo.size(); ++i) {
    auto byte = static_cast<unsigned char>(userinfo[i]);
    if (byte == '%' && i + 2 < userinfo.size()) {
      const char* digits = &userinfo[i + 1];
      if (unsigned char code = 0; std::from_chars(digits, digits + 2, code, 16).ptr == digits + 2) {
        byte = code;
        i += 2;
      }
    }
    plain += static_cast<char>(byte);
  }
  return to_base64(userinfo.contains(':') ? plain : plain + ':');
}

/// Returns the head, or nothing if it breaks off or is too long. What follows it stays in the
/// socket, since that is the destination's.
Task<std::string> read_proxy_reply(const base::Fd& socket) {
  std::string head;
  std::array<char, 1024> bytes{};
  bool is_whole = false;
  while (!is_whole && head.size() < kMaxProxyReplyBytes) {
    co_await until_readable(socket);
    const ssize_t seen = ::recv(socket.get(), bytes.data(), bytes.size(), MSG_PEEK);
    if (seen < 0 && errno == EAGAIN) {
      continue;
    }
    ssize_t ours = 0;
    while (ours < seen && !is_whole) {
      head += bytes[ours++];
      is_whole = head.ends_with("\n\r\n") || head.ends_with("\n\n");
    }
    if (seen <= 0 || ::recv(socket.get(), bytes.data(), ours, 0) != ours) {
      co_return std::string();
    }
  }
  co_return is_whole ? head : std::string();
}

/// Returns zero if the head is not HTTP.
unsigned proxy_status(std::string_view head) {
  unsigned status = 0;
  if (head.size() > 12 && head.starts_with("HTTP/1.") && head[8] == ' ') {
    std::from_chars(head.begin() + 9, head.end(), status);
  }
  return status;
}

}  // namespace

HostProxy::HostProxy(std::string_view url, std::string_view exceptions)
    : is_set_(!base::trim(url).empty()) {
  read_url(base::trim(url));
  while (!exceptions.empty()) {
    const std::string_view entry = exceptions.substr(0, exceptions.find_first_of(", \t\r\n"));
    add_exception(entry);
    exceptions.remove_prefix(std::min(entry.size() + 1, exceptions.size()));
  }
}

HostProxy HostProxy::from_environment() {
  return {either_variable("https_proxy", "HTTPS_PROXY"), either_variable("no_proxy", "NO_PROXY")};
}

void HostProxy::read_url(std::string_view url) {
  if (const std::size_t end = url.find("://"); end != url.npos) {
    if (base::fold(url.substr(0, end)) != "http") {
      return;
    }
    url.remove_prefix(end + 3);
  }
  if (const std::size_t at = url.rfind('@'); at != url.npos) {
    authorization_ = "Basic " + basic_credentials(url.substr(0, at));
    url.remove_prefix(at + 1);
  }
  const auto rule = rule_if_valid(fmt::format("http://{}", url));
  if (!rule || rule->ports->first != rule->ports->last) {
    return;
  }
  server_ = {rule->kind == gateway::Rule::Kind::kRange  ? rule->address.text()
             : rule->kind == gateway::Rule::Kind::kName ? rule->name
                                                        : "",
             rule->ports->first};
}

// Other programs read this variable too, so an entry that means nothing here is passed over.
void HostProxy::add_exception(std::string_view entry) {
  using Kind = gateway::Rule::Kind;
  if (const auto range = gateway::AddressRange::parse(entry)) {
    exceptions_.push_back(
        {.kind = Kind::kRange, .address = range->first(), .prefix_bits = range->prefix_bits});
  } else if (auto rule = rule_if_valid(entry.substr(entry.starts_with('.') ? 1 : 0))) {
    exceptions_.push_back(*rule);
    if (rule->kind == Kind::kName) {
      rule->kind = Kind::kNamesBelow;
      exceptions_.push_back(*rule);
    }
  }
}

bool HostProxy::takes(const Destination& destination) const {
  return is_set_ && std::ranges::none_of(exceptions_, [&](const gateway::Rule& rule) {
           return (rule.kind == gateway::Rule::Kind::kAnyName || rule.covers(destination.host)) &&
                  rule.covers_port(destination.port);
         });
}

const Destination& HostProxy::server() const {
  if (server_.host.empty()) {
    base::fail(base::ErrorKind::kSystem,
               "the agent's HTTPS_PROXY cannot be used. Set it to http://HOST:PORT or "
               "http://USER:PASSWORD@HOST:PORT, and start the agent again");
  }
  return server_;
}

Task<> HostProxy::open_tunnel(const base::Fd& socket, Destination destination) const {
  const std::string target = destination.text();
  const std::string login =
      authorization_.empty() ? "" : fmt::format("Proxy-Authorization: {}\r\n", authorization_);
  const std::string request =
      fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n{1}\r\n", target, login);
  std::string head;
  bool in_time = true;
  // A new socket has room for all of it.
  if (::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL) == std::ssize(request)) {
    in_time = co_await within(kTunnelLimit, into(head, read_proxy_reply(socket)));
  }
  const unsigned status = proxy_status(head);
  if (status / 100 == 2) {
    co_return;
  }
  const bool is_ruled_out = status == 403 || status == 405 || status == 501;
  base::fail(is_ruled_out ? base::ErrorKind::kForbidden : base::ErrorKind::kSystem,
             "cannot connect to {}: the host's proxy {}", target,
             !in_time        ? "did not answer in time"
             : status == 0   ? "gave no HTTP reply"
             : status == 407 ? "answered 407. Check the user and password in HTTPS_PROXY"
                             : fmt::format("answered {}", status));
}

}  // namespace mayfly::agent
