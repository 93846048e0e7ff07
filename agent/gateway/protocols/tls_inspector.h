// Checks the names in a TLS handshake that is relayed, and changes nothing.
#pragma once

#include <cstdint>
#include <string>

#include "agent/gateway/filters/refusal.h"
#include "agent/gateway/protocols/client_hello.h"

namespace mayfly::agent::gateway {

/// Its methods mean what Inspector's do.
class TlsInspector {
 public:
  explicit TlsInspector(CheckHost check) : check_(std::move(check)) {}

  std::string_view from_guest(std::string_view& bytes);
  void from_server(std::string_view bytes);
  bool waits_for_server() const { return hellos_ == 1 && answer_ == Answer::kNone; }
  bool may_answer() const;

 private:
  enum class Answer : std::uint8_t { kNone, kRetry, kOther };

  bool expects_hello() const { return hellos_ == 0 || (hellos_ == 1 && answer_ == Answer::kRetry); }

  CheckHost check_;
  ClientHelloReader first_;
  ClientHelloReader second_{true};
  int hellos_ = 0;
  std::string answer_start_;
  Answer answer_ = Answer::kNone;
};

}  // namespace mayfly::agent::gateway
