#include "api/cli/client.h"

#include <netdb.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>

#include "api/http/chunks.h"
#include "api/http/errors.h"
#include "base/text.h"
#include "protocol/frame.h"

namespace mayfly::api::cli {
namespace {

using base::ErrorKind;

constexpr std::size_t kMaxErrorBytes = 64 * base::kKiB;
constexpr unsigned kConnectLimitSeconds = 10;

struct Url {
  std::string authority;
  std::string host;
  std::string port = "80";
  std::string prefix;
};

Url parse_url(const std::string_view text) {
  const std::size_t scheme_end = text.find("://");
  std::string_view rest = scheme_end == text.npos ? text : text.substr(scheme_end + 3);
  const bool plain = scheme_end == text.npos || base::fold(text.substr(0, scheme_end)) == "http";
  if (!plain || rest.empty() || std::ranges::any_of(text, [](char c) { return c <= ' '; })) {
    base::fail(ErrorKind::kInvalid, "MAYFLY_API must look like http://127.0.0.1:7070, not \"{}\"",
               base::printable(text));
  }
  Url url{.authority = std::string(rest.substr(0, rest.find('/')))};
  rest.remove_prefix(url.authority.size());
  rest = rest.substr(0, rest.find_last_not_of('/') + 1);
  url.prefix = rest.ends_with("/v1") ? rest.substr(0, rest.size() - 3) : rest;

  url.host = url.authority;
  if (const std::size_t colon = url.host.rfind(':');
      colon != url.host.npos && !url.host.ends_with(']')) {
    url.port = url.host.substr(colon + 1);
    url.host.erase(colon);
  }
  std::erase_if(url.host, [](char c) { return c == '[' || c == ']'; });
  return url;
}

void set_send_timeout(const base::Fd& socket, unsigned seconds) {
  const timeval limit{.tv_sec = seconds};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

base::Fd dial(const Url& url, std::string& why_not) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = ::getaddrinfo(url.host.c_str(), url.port.c_str(), &hints, &found)) {
    why_not = base::fold(::gai_strerror(code));
    return {};
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    base::Fd socket(::socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    set_send_timeout(socket, kConnectLimitSeconds);
    if (::connect(socket.get(), each->ai_addr, each->ai_addrlen) == 0) {
      set_send_timeout(socket, 0);
      const int on = 1;
      ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
      return socket;
    }
    why_not = base::describe_errno(errno == EINPROGRESS ? ETIMEDOUT : errno);
  }
  return {};
}

}  // namespace

std::optional<Client> Client::connect(std::string_view url, std::string key, std::string& why_not) {
  Url parts = parse_url(url);
  base::Fd socket = dial(parts, why_not);
  if (!socket) {
    return std::nullopt;
  }
  return Client(std::move(socket), std::move(parts.authority), std::move(parts.prefix),
                std::move(key));
}

Client::Client(base::Fd socket, std::string host, std::string prefix, std::string key)
    : socket_(std::move(socket)),
      host_(std::move(host)),
      prefix_(std::move(prefix)),
      key_(std::move(key)) {}

std::string Client::request(std::string_view method, std::string_view path, std::string_view json) {
  send(fmt::format("{}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
                   head_of(method, path), json.size(), json));
  std::string body;
  for (std::string piece; !(piece = receive_piece()).empty();) {
    body += piece;
  }
  return body;
}

void Client::start_stream(std::string_view path, std::string_view content_type) {
  send(fmt::format("{}Content-Type: {}\r\nTransfer-Encoding: chunked\r\n\r\n",
                   head_of("POST", path), content_type));
}

bool Client::send_piece(std::string_view bytes) { return send(http::chunk_of(bytes)); }

bool Client::send_end() { return send(http::kLastChunk); }

std::string Client::receive_piece() {
  while (!reply_->has_head()) {
    receive();
  }
  const int status = reply_->head().status;
  std::string piece = reply_->take_body();
  while (!reply_->is_done() && (status == 200 ? piece.empty() : piece.size() < kMaxErrorBytes)) {
    receive();
    piece += reply_->take_body();
  }
  if (status == 200) {
    return piece;
  }
  if (reply_->head().field("content-type") == "application/json" && piece.contains("\"code\"")) {
    throw http::error_from_json(piece);
  }
  base::fail(ErrorKind::kSystem, "{} answered with status {}. Is it a mayfly agent?", host_,
             status);
}

void Client::hang_up() const { ::shutdown(socket_.get(), SHUT_RDWR); }

std::string Client::head_of(std::string_view method, std::string_view path) const {
  return fmt::format("{} {}{} HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {}\r\n", method,
                     prefix_, path, host_, key_);
}

bool Client::send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = base::retry_interrupted(
        [&] { return ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); });
    if (count < 0) {
      return false;
    }
    bytes.remove_prefix(count);
  }
  return true;
}

void Client::receive() {
  std::array<char, protocol::kChunkSize> buffer;
  const ssize_t count = base::retry_interrupted(
      [&] { return ::recv(socket_.get(), buffer.data(), buffer.size(), 0); });
  if (count <= 0) {
    base::fail(ErrorKind::kSystem, "the agent at {} went away before it had answered", host_);
  }
  reply_->feed({buffer.data(), static_cast<std::size_t>(count)});
}

}  // namespace mayfly::api::cli
