#include "api/cli/client.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <array>

#include "api/wire/errors.h"
#include "api/wire/parser.h"
#include "base/text.h"
#include "protocol/frame.h"

namespace mayfly::api::cli {
namespace {

using base::ErrorKind;

constexpr std::size_t kMaxErrorBytes = 64 * base::kKiB;
constexpr std::size_t kMaxReplyBytes = 256 * base::kMiB;
constexpr unsigned kConnectLimitSeconds = 10;

void set_send_timeout(const base::Fd& socket, unsigned seconds) {
  const timeval limit{.tv_sec = seconds};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
}

base::Fd open_socket(const Url& url, std::string& why_not) {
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

std::string url_encoded(std::string_view text) {
  std::string encoded;
  for (const unsigned char byte : text) {
    const bool plain = std::isalnum(byte) || byte == '-' || byte == '_' || byte == '.';
    encoded += plain ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

void add_parameter(std::string& path, std::string_view name, std::string_view value) {
  path +=
      fmt::format("{}{}={}", path.contains('?') ? '&' : '?', url_encoded(name), url_encoded(value));
}

Url parse_url(const std::string_view text) {
  const std::size_t scheme_end = text.find("://");
  std::string_view rest = scheme_end == text.npos ? text : text.substr(scheme_end + 3);
  const std::string scheme =
      scheme_end == text.npos ? "http" : base::fold(text.substr(0, scheme_end));
  if ((scheme != "http" && scheme != "https") || rest.empty() ||
      std::ranges::any_of(text, [](char c) { return c <= ' '; })) {
    base::fail(ErrorKind::kInvalid,
               "MAYFLY_API must look like http://127.0.0.1:7070 or https://HOST, not \"{}\"",
               base::printable(text));
  }
  Url url{.is_https = scheme == "https", .authority = std::string(rest.substr(0, rest.find('/')))};
  rest.remove_prefix(url.authority.size());
  rest = rest.substr(0, rest.find_last_not_of('/') + 1);
  url.prefix = rest.ends_with("/v1") ? rest.substr(0, rest.size() - 3) : rest;

  url.host = url.authority;
  url.port = url.is_https ? "443" : "80";
  if (const std::size_t colon = url.host.rfind(':');
      colon != url.host.npos && !url.host.ends_with(']')) {
    url.port = url.host.substr(colon + 1);
    url.host.erase(colon);
  }
  std::erase_if(url.host, [](char c) { return c == '[' || c == ']'; });
  return url;
}

std::optional<Client> Client::connect(std::string_view url, std::string key, Trust trust,
                                      std::string& why_not) {
  Client client(parse_url(url), std::move(key), std::move(trust));
  return client.dial(why_not) ? std::optional(std::move(client)) : std::nullopt;
}

Client::Client(Url url, std::string key, Trust trust)
    : url_(std::move(url)), key_(std::move(key)), trust_(std::move(trust)) {}

bool Client::dial(std::string& why_not) {
  socket_ = open_socket(url_, why_not);
  if (socket_ && url_.is_https) {
    socket_ = start_tls(std::move(socket_), url_.host, trust_);
  }
  return static_cast<bool>(socket_);
}

/// Keeps the connection if the last exchange left it sound, and the agent has not closed it since.
void Client::make_ready() {
  pollfd closed{.fd = socket_.get(), .events = POLLIN};
  const bool sound = !reply_ || (reply_->is_done() && reply_->head().keep_alive);
  if (std::string why_not; (!socket_ || !sound || ::poll(&closed, 1, 0) != 0) && !dial(why_not)) {
    base::fail(ErrorKind::kSystem, "cannot reach the agent at {} any more: {}", url_.authority,
               why_not);
  }
  reply_ = std::make_unique<Parser>(Parser::Kind::kReply);
}

std::string Client::request(std::string_view method, std::string_view path, std::string_view json) {
  start_request(method, path, json);
  return receive_all();
}

base::Value Client::ask(std::string_view method, std::string_view path, std::string_view json) {
  return base::Value::parse_json(request(method, path, json), "the agent's reply");
}

void Client::start_request(std::string_view method, std::string_view path, std::string_view json) {
  make_ready();
  send(fmt::format("{}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
                   head_of(method, path), json.size(), json));
}

void Client::start_stream(std::string_view method, std::string_view path,
                          std::string_view content_type) {
  make_ready();
  send(fmt::format("{}Content-Type: {}\r\nTransfer-Encoding: chunked\r\n\r\n",
                   head_of(method, path), content_type));
}

bool Client::send_piece(std::string_view bytes) { return send(chunk_of(bytes)); }

bool Client::send_end() { return send(kLastChunk); }

std::string Client::receive_piece() {
  while (!reply_->has_head()) {
    receive();
  }
  const int status = reply_->head().status;
  const bool succeeded = status / 100 == 2;
  std::string piece = reply_->take_body();
  while (!reply_->is_done() && (succeeded ? piece.empty() : piece.size() < kMaxErrorBytes)) {
    receive();
    piece += reply_->take_body();
  }
  if (succeeded) {
    return piece;
  }
  if (reply_->head().field("content-type") == "application/json" && piece.contains("\"code\"")) {
    throw error_from_json(piece);
  }
  base::fail(ErrorKind::kSystem, "{} answered with status {}. Is it a mayfly agent?",
             url_.authority, status);
}

std::string Client::receive_all() {
  std::string body;
  for (std::string piece; !(piece = receive_piece()).empty();) {
    if (body.size() + piece.size() > kMaxReplyBytes) {
      base::fail(ErrorKind::kTooLarge, "the agent's reply is larger than the limit of {} bytes",
                 kMaxReplyBytes);
    }
    body += piece;
  }
  return body;
}

void Client::hang_up() const { ::shutdown(socket_.get(), SHUT_RDWR); }

Client::Upgrade Client::upgrade(std::string_view path) && {
  make_ready();
  return {std::move(socket_), url_.authority, url_.prefix + std::string(path), key_};
}

std::string Client::head_of(std::string_view method, std::string_view path) const {
  return fmt::format("{} {}{} HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {}\r\n{}", method,
                     url_.prefix, path, url_.authority, key_,
                     host_.empty() ? "" : "Mayfly-Host: " + host_ + "\r\n");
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
    base::fail(ErrorKind::kSystem, "the agent at {} went away before it had answered",
               url_.authority);
  }
  reply_->feed({buffer.data(), static_cast<std::size_t>(count)});
}

}  // namespace mayfly::api::cli
