// Takes secrets back out of all that a server says on a connection that carries them, with no I/O.
#pragma once

#include <chrono>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "agent/gateway/filters/masked_frames.h"
#include "agent/gateway/filters/masked_reply.h"

namespace mayfly::agent::traffic {

/// Until the first request, bytes go on as they are: no other protocol is given a secret.
class ReplyMask {
 public:
  Patterns& patterns() { return patterns_; }

  /// For each request, before it goes on. It is changed to ask only for what can be searched.
  void expect_reply_to(Head& request);

  /// `bytes` must last until next() has given nothing. So must it have before each of these three.
  void feed(std::string_view bytes) { unread_ = bytes; }
  void pause();
  void hang_up(bool is_orderly);

  /// How long the server may be silent before pause() is due; nothing if nothing is held back.
  std::optional<std::chrono::milliseconds> patience() const;

  /// Does a bounded amount of work, and returns what the guest gets for it, which may be empty.
  /// Nothing once no work is left. Throws kSystem for a reply that cannot be searched.
  std::optional<std::string> next();

 private:
  static constexpr std::size_t kMaxExpected = 1024;

  std::optional<std::string> step();
  std::string read_head();
  std::string pass_head(const Expectation& expected);
  void read_body();

  Patterns patterns_;
  bool is_http_ = false;
  std::deque<Expectation> expected_;
  std::string_view unread_;
  /// Whether the end was orderly, until the reply has been told of it.
  std::optional<bool> hang_up_;
  std::optional<MessageParser> parser_;
  std::optional<MaskedReply> reply_;
  std::optional<MaskedFrames> frames_;
};

}  // namespace mayfly::agent::traffic
