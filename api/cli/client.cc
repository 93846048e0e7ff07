#include "api/cli/client.h"

#include "api/wire/errors.h"
#include "api/wire/parser.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

using base::ErrorKind;

constexpr std::size_t kMaxErrorBytes = 64 * base::kKiB;
constexpr std::size_t kMaxReplyBytes = 256 * base::kMiB;
constexpr std::size_t kMaxEventBytes = base::kMiB;

}  // namespace

void add_parameter(std::string& path, std::string_view name, std::string_view value) {
  path +=
      fmt::format("{}{}={}", path.contains('?') ? '&' : '?', url_encoded(name), url_encoded(value));
}

agent::ServerUrl parse_url(std::string_view text) {
  auto url =
      agent::ServerUrl::try_parse((text.contains("://") ? "" : "http://") + std::string(text));
  if (!url) {
    base::fail(ErrorKind::kInvalid,
               "MAYFLY_API must look like http://127.0.0.1:7070 or https://HOST, not \"{}\"",
               base::printable(text));
  }
  if (url->path.ends_with("/v1")) {
    url->path.erase(url->path.rfind('/'));
  }
  return *url;
}

std::optional<Client> Client::connect(std::string_view url, std::string key, Trust trust,
                                      std::string& why_not) {
  Client client(parse_url(url), std::move(key), std::move(trust));
  const bool is_open = client.connection_.open(client.url_, client.trust_, why_not);
  return is_open ? std::optional(std::move(client)) : std::nullopt;
}

/// Keeps the connection if the last exchange left it sound, and the agent has not closed it since.
void Client::make_ready() {
  const bool sound = !reply_ || (reply_->is_done() && reply_->head().keep_alive);
  if (std::string why_not;
      (!sound || connection_.is_stale()) && !connection_.open(url_, trust_, why_not)) {
    base::fail(ErrorKind::kSystem, "cannot reach the agent at {} any more: {}", url_.authority(),
               why_not);
  }
  reply_ = std::make_unique<Parser>(Parser::Kind::kReply);
  events_.clear();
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
  connection_.write(fmt::format("{}Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{}",
                                head_of(method, path), json.size(), json));
}

void Client::start_stream(std::string_view method, std::string_view path,
                          std::string_view content_type) {
  make_ready();
  connection_.write(fmt::format("{}Content-Type: {}\r\nTransfer-Encoding: chunked\r\n\r\n",
                                head_of(method, path), content_type));
}

void Client::until_accepted() {
  while (!reply_->has_head()) {
    receive();
  }
  const int status = reply_->head().status;
  if (status / 100 == 2) {
    return;
  }
  std::string piece = reply_->take_body();
  while (!reply_->is_done() && piece.size() < kMaxErrorBytes) {
    receive();
    piece += reply_->take_body();
  }
  if (reply_->head().field("content-type") == "application/json" && piece.contains("\"code\"")) {
    throw error_from_json(piece);
  }
  base::fail(ErrorKind::kSystem, "{} answered with status {}. Is it a mayfly agent?",
             url_.authority(), status);
}

std::string Client::receive_piece() {
  until_accepted();
  std::string piece = reply_->take_body();
  while (!reply_->is_done() && piece.empty()) {
    receive();
    piece = reply_->take_body();
  }
  return piece;
}

std::optional<std::vector<base::Value>> Client::receive_events() {
  constexpr std::string_view kData = "data:";
  constexpr std::string_view kFailure = "event: error\n";
  while (!events_.contains("\n\n")) {
    const std::string piece = receive_piece();
    if (piece.empty()) {
      return std::nullopt;
    }
    if (events_.size() > kMaxEventBytes) {
      base::fail(ErrorKind::kTooLarge, "an event from the agent is longer than {} bytes",
                 kMaxEventBytes);
    }
    events_ += piece;
  }
  std::vector<base::Value> events;
  std::string_view rest = events_;
  for (std::size_t end = 0; (end = rest.find("\n\n")) != rest.npos; rest.remove_prefix(end + 2)) {
    const std::string_view event = rest.substr(0, end);
    const std::size_t start = event.find(kData);
    if (start == event.npos) {
      continue;
    }
    const std::string_view data = event.substr(start + kData.size());
    if (!event.starts_with(kFailure)) {
      events.push_back(base::Value::parse_json(data, "the agent's event"));
    } else if (events.empty()) {
      throw error_from_json(data);
    } else {
      break;
    }
  }
  events_.erase(0, events_.size() - rest.size());
  return events;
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

Client::Upgrade Client::upgrade(std::string_view path) && {
  make_ready();
  return {std::move(connection_).into_stream(), url_.authority(), url_.path + std::string(path),
          key_};
}

std::string Client::head_of(std::string_view method, std::string_view path) const {
  return fmt::format("{} {}{} HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {}\r\n{}", method,
                     url_.path, path, url_.authority(), key_,
                     host_.empty() ? "" : "Mayfly-Host: " + host_ + "\r\n");
}

void Client::receive() {
  const std::string_view bytes = connection_.read();
  if (bytes.empty()) {
    base::fail(ErrorKind::kSystem, "the agent at {} went away before it had answered",
               url_.authority());
  }
  reply_->feed(bytes);
}

}  // namespace mayfly::api::cli
