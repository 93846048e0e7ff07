// Checks the names in a TLS handshake that is relayed, and changes nothing.
#pragma once

#include <cstdint>
#include <string>

#include "agent/gateway/filters/hello.h"
#include "agent/gateway/filters/refusal.h"
#include "agent/gateway/filters/watch.h"

namespace mayfly::agent::traffic {

class TlsWatch final : public Watch {
 public:
  explicit TlsWatch(CheckHost check) : check_(std::move(check)) {}

  std::string_view from_guest(std::string_view& bytes) override;
  void from_server(std::string_view bytes) override;
  bool waits_for_server() const override { return hellos_ == 1 && answer_ == Answer::kNone; }
  bool may_answer() const override;

 private:
  enum class Answer : std::uint8_t { kNone, kRetry, kOther };

  bool expects_hello() const { return hellos_ == 0 || (hellos_ == 1 && answer_ == Answer::kRetry); }

  CheckHost check_;
  HelloReader first_;
  HelloReader second_{true};
  int hellos_ = 0;
  std::string answer_start_;
  Answer answer_ = Answer::kNone;
};

}  // namespace mayfly::agent::traffic
