// Carries one request to a server in a guest, and its reply back, each piece as it comes.
//
// A guest's connection serves one request and sees nothing of the next, which may carry a key.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "agent/guest/guest_channel.h"
#include "api/http/preview/heads.h"

namespace mayfly::api::http::preview {

/// Turns what a guest's server says into exactly one well-formed reply, with no I/O.
class ReplyFilter {
 public:
  /// Interim replies, such as "100 Continue", are dropped.
  static constexpr int kMaxInterimReplies = 8;

  /// Both must outlive it.
  ReplyFilter(const Head& request, const RelayContext& context)
      : request_(request), context_(context) {
    start_parser();
  }

  /// What the client gets for these bytes; no bytes stand for the end of the stream. `closes` is
  /// whether the client's connection will end with this reply. Throws kGuestFailed.
  std::string pass(std::string_view bytes, bool closes);

  /// Zero until the head has passed. After 101, all that follows is the WebSocket's.
  int status() const { return status_; }
  bool is_done() const { return done_; }

 private:
  void parse(std::string_view bytes);
  void start_parser();
  std::string pass_head(bool closes);

  const Head& request_;
  const RelayContext& context_;
  std::optional<Parser> parser_;
  int interim_replies_ = 0;
  int status_ = 0;
  bool in_chunks_ = false;
  bool done_ = false;
};

/// `head` is from head_for_guest(). Ends with the reply or the WebSocket, or if the client leaves.
Task<> relay(Exchange& exchange, const RelayContext& context, std::string head,
             agent::RawChannel& guest);

}  // namespace mayfly::api::http::preview
