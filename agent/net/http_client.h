// The agent's HTTP client, for etcd, S3, credential endpoints and peers. It reuses connections.
#pragma once

#include <filesystem>
#include <list>
#include <memory>
#include <string>

#include "agent/net/dialer.h"
#include "agent/net/http_parser.h"
#include "agent/net/stream.h"
#include "agent/net/url.h"
#include "base/units.h"

namespace mayfly::agent {

struct HttpRequest {
  std::string method;
  std::string target;
  /// Whole lines. Host, Connection and Content-Length are added.
  std::string fields;
  std::string body;
  /// Whether the server may safely get it twice. Only such a request shares a connection with
  /// others, because a used connection may fail with no sign of whether the server has acted.
  bool is_repeatable = false;
};

struct HttpReply {
  int status = 0;
  std::string body;
};

/// Every failure of a request is kBusy.
class HttpClient {
 public:
  static constexpr std::size_t kMaxReply = 256 * base::kMiB;
  static constexpr std::size_t kMaxIdleConnections = 32;
  /// S3 closes a connection after about 20 s, and a NAT forgets one without telling either end.
  static constexpr std::chrono::seconds kMaxIdleTime{15};

  /// A reply whose head has arrived. It must not be read once its client has gone.
  class Exchange {
   public:
    int status() const { return parser_.head().status; }

    /// Returns more of the body, or nothing at its end.
    Task<std::string> read();
    /// Returns the rest of the body, which may have up to kMaxReply bytes.
    Task<std::string> read_all();

   private:
    friend class HttpClient;
    Exchange(HttpClient& client, ServerUrl url, Stream stream)
        : client_(client), url_(std::move(url)), stream_(std::move(stream)) {}

    Task<> send(const HttpRequest& request);
    Task<> receive_head();
    Task<> receive();

    HttpClient& client_;
    ServerUrl url_;
    Stream stream_;
    Parser parser_{Parser::Kind::kReply};
    bool may_reuse_ = false;
  };

  /// Both files are PEM, and optional. The second holds a client's certificate and its key.
  explicit HttpClient(const Dialer& dialer, const std::filesystem::path& trusted = {},
                      const std::filesystem::path& certificate = {});

  /// Returns the whole reply. `limit` includes the time to connect.
  Task<HttpReply> ask(const ServerUrl& url, const HttpRequest& request, Clock::duration limit);

  /// For a reply that is read as it comes. Only connecting has a time limit.
  Task<std::unique_ptr<Exchange>> open(const ServerUrl& url, const HttpRequest& request);

  /// Returns a new connection for the caller to keep. For https, the server has been verified.
  Task<Stream> dial(ServerUrl url);

 private:
  struct IdleConnection {
    ServerUrl url;
    Stream stream;
    Clock::time_point since;
  };

  Task<std::unique_ptr<Exchange>> try_idle(const ServerUrl& url, const HttpRequest& request);
  Task<> connect(const ServerUrl& url, std::optional<Stream>& connected);
  std::optional<Stream> take_idle(const ServerUrl& url);

  const Dialer& dialer_;
  TlsContext context_;
  /// The most recently used comes first.
  std::list<IdleConnection> idle_;
};

}  // namespace mayfly::agent
