// Works out which protocol a guest speaks, and has the watch for that protocol follow it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "agent/gateway/filters/first_line.h"
#include "agent/gateway/filters/http_watch.h"

namespace mayfly::agent::traffic {

enum class Protocol : std::uint8_t { kUnknown, kTls, kHttp, kOther };

class Inspector final : public Watch {
 public:
  explicit Inspector(CheckHost check, AmendHead amend = {})
      : check_(std::move(check)), amend_(std::move(amend)) {}

  Protocol protocol() const { return protocol_; }

  /// It may point `bytes` at memory of its own, to go over earlier bytes again.
  std::string_view from_guest(std::string_view& bytes) override;
  void from_server(std::string_view bytes) override;
  bool waits_for_server() const override { return watch_ && watch_->waits_for_server(); }
  bool may_answer() const override { return watch_ && watch_->may_answer(); }

 private:
  std::string_view identify(std::string_view& bytes);
  void watch_as(Protocol protocol, std::unique_ptr<Watch> watch);

  CheckHost check_;
  AmendHead amend_;
  Protocol protocol_ = Protocol::kUnknown;
  std::unique_ptr<Watch> watch_;
  FirstLine first_line_;
  /// The guest's first bytes, and how many went on before the protocol was known.
  std::string start_;
  std::size_t sent_ = 0;
  bool server_spoke_first_ = false;
};

}  // namespace mayfly::agent::traffic
