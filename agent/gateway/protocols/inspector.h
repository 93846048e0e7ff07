// Works out which protocol a guest speaks, and checks what it says in that protocol, with no I/O.
#pragma once

#include "agent/gateway/protocols/first_line.h"
#include "agent/gateway/protocols/http_inspector.h"
#include "agent/gateway/protocols/tls_inspector.h"

namespace mayfly::agent::gateway {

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
  bool waits_for_server() const;

  /// Whether the guest would take a refusal, sent now, for what it is.
  bool may_answer() const { return http_ ? http_->may_answer() : tls_ && tls_->may_answer(); }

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
