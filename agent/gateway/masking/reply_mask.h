// The filter that takes secrets back out of all that a server says.
#pragma once

#include <deque>

#include "agent/gateway/masking/masked_frames.h"
#include "agent/gateway/masking/masked_reply.h"

namespace mayfly::agent::gateway {

class ReplyMask final : public Filter {
 public:
  Patterns& patterns() { return patterns_; }

  /// Changes each request to ask only for what can be searched.
  void on_request(Part& part) override;

  /// Throws kSystem for a reply that cannot be searched.
  void on_reply(Part& part) override;

  bool has_backlog() const override { return reply_ && reply_->has_work(); }
  std::optional<std::chrono::milliseconds> patience() const override {
    return reply_ ? reply_->patience() : std::nullopt;
  }

 private:
  void begin_reply(Part& part);

  Patterns patterns_;
  std::deque<Expectation> expected_;
  std::optional<MaskedReply> reply_;
  MaskedFrames frames_{patterns_};
};

}  // namespace mayfly::agent::gateway
