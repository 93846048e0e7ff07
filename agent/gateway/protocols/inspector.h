// Works out which protocol a guest speaks, and checks what it says in that protocol, with no I/O.
#pragma once

#include "agent/gateway/protocols/http_inspector.h"
#include "agent/gateway/protocols/tls_inspector.h"

namespace mayfly::agent::gateway {

/// Tells whether a stream's first line is one that some HTTP server would take for a request. It is
/// far more lenient than the parser that comes after it, which then refuses the odd ones. It keeps
/// only a few bytes, so no amount of padding makes it give up.
class FirstLine {
 public:
  /// Nothing while it could still turn out either way. Until then the line is no request yet.
  std::optional<bool> is_http(std::string_view more);

 private:
  enum class Stage : std::uint8_t { kBefore, kMethod, kAfterMethod };

  std::optional<bool> after_method(char c);

  Stage stage_ = Stage::kBefore;
  std::string method_;
  /// How much of " http/" the latest bytes match.
  std::size_t matched_ = 0;
};

enum class Protocol : std::uint8_t { kUnknown, kTls, kHttp, kOther };

class Inspector {
 public:
  /// `check` gets the names in TLS hellos, and `filters` get HTTP.
  Inspector(CheckHost check, Filters filters)
      : check_(std::move(check)), filters_(std::move(filters)) {}
  Inspector(const Inspector&) = delete;

  Protocol protocol() const { return protocol_; }
  FilterChain& filters() { return filters_; }

  /// Takes some of the front of `bytes`, and returns what may now go to the server, which is valid
  /// until the next call. Throws base::Error to refuse the connection. It may point `bytes` at
  /// memory of its own, to go over earlier bytes again.
  std::string_view from_guest(std::string_view& bytes);

  /// Sees the bytes that the guest gets. An empty view means that there will be no more.
  void from_server(std::string_view bytes);

  /// While this holds, from_guest() must not be called: what the guest's next bytes mean depends on
  /// the server's answer.
  bool waits_for_server() const {
    return http_ ? http_->waits_for_server() : tls_ && tls_->waits_for_server();
  }

  /// Whether the guest would take a refusal, sent now, for what it is.
  bool may_answer() const { return http_ ? http_->may_answer() : tls_ && tls_->may_answer(); }

  /// Whether the rest of the guest's bytes may go on unseen.
  bool has_seen_enough_of_guest() const {
    return protocol_ == Protocol::kOther || (tls_ && tls_->has_seen_enough());
  }

  /// How many of the server's next bytes may go on unseen, whatever the guest says meanwhile.
  /// skip_from_server() has to hear of those that do.
  std::uint64_t may_skip_from_server() const;
  void skip_from_server(std::size_t count);

  /// For HTTP of which the server has had nothing yet. Returns what replaces the last result of
  /// from_guest(). Of that result, the new filters see only the head.
  std::string_view append_filters(Filters more) {
    return http_.value().append_filters(std::move(more));
  }

 private:
  std::string_view identify(std::string_view& bytes);
  void settle_on(Protocol protocol);

  CheckHost check_;
  FilterChain filters_;
  Protocol protocol_ = Protocol::kUnknown;
  std::optional<HttpInspector> http_;
  std::optional<TlsInspector> tls_;
  FirstLine first_line_;
  /// The guest's first bytes, and how many went on before the protocol was known.
  std::string start_;
  std::size_t sent_ = 0;
  bool server_spoke_first_ = false;
};

}  // namespace mayfly::agent::gateway
