// The agent's own requests: to etcd, to S3 and to its peers. Each has a connection of its own.
#pragma once

#include <functional>
#include <string>

#include "agent/async/task_group.h"
#include "agent/config/fleet_config.h"
#include "agent/net/dialer.h"
#include "agent/net/http_parser.h"
#include "agent/net/stream.h"
#include "agent/net/tls_stream.h"

namespace mayfly::agent {

struct HttpRequest {
  std::string method;
  std::string target;
  /// Whole lines. Host, Connection and Content-Length are added.
  std::string fields;
  std::string body;
};

struct HttpReply {
  int status = 0;
  std::string body;
};

/// One request, and a reply that is read as it comes. A server that breaks off is kBusy.
class HttpExchange {
 public:
  /// `socket` is from HttpClient::dial().
  HttpExchange(base::Fd socket, ServerUrl url) : stream_(std::move(socket)), url_(std::move(url)) {}

  Task<> send(const HttpRequest& request);

  /// More of the reply's body. Empty at its end.
  Task<std::string> read();
  /// After the first read().
  int status() const { return parser_.head().status; }

 private:
  Stream stream_;
  ServerUrl url_;
  Parser parser_{Parser::Kind::kReply};
};

/// A server that cannot be reached, or that breaks off, is kBusy.
class HttpClient {
 public:
  static constexpr std::size_t kMaxReply = 256 * base::kMiB;

  /// Both files are PEM, and optional. The second holds a client's certificate and its key.
  HttpClient(const Dialer& dialer, TaskGroup& background, const Path& trusted,
             const Path& certificate = {});

  /// For https, the socket stands for a connection whose server has been verified.
  Task<base::Fd> dial(ServerUrl url);

  /// `socket` is from dial().
  static Task<HttpReply> ask(base::Fd socket, const ServerUrl& url, const HttpRequest& request,
                             Clock::duration limit);

 private:
  Task<> dial_unlimited(const ServerUrl& url, base::Fd& socket);
  Task<base::Fd> secure(base::Fd socket, const ServerUrl& url);

  const Dialer& dialer_;
  TaskGroup& background_;
  TlsContext context_;
};

}  // namespace mayfly::agent
