// Splits a connection's messages into parts, filters them and writes them out again, with no I/O.
#pragma once

#include <deque>

#include "agent/gateway/filters/filter.h"

namespace mayfly::agent::gateway {

/// Takes from the front of `bytes` until it has the head or some of the body. Unless it
/// `joins_chunks`, that is one chunk at most. Refuses a malformed message.
Part read_part(Parser& parser, std::string_view& bytes, bool joins_chunks);

/// Whether only the end of the connection can end this reply's body.
bool ends_with_connection(const Head& reply);

/// Throws kSystem, which the guest sees as a 502.
[[noreturn]] void fail_unsearchable_reply(const base::Error& why);

std::string head_text(const Head& head);

/// Writes messages afresh, so that their reader cannot disagree with the filters on what they say.
class PartWriter {
 public:
  /// Moves the part's body. A reply to HEAD, for one, may state a framing and yet have no body.
  void write(Part& part, std::string& out, bool has_body = true);

 private:
  bool is_chunked_ = false;
};

class FilterChain {
 public:
  explicit FilterChain(Filters filters) : filters_(std::move(filters)) {}

  void filter_request(Part& part) { filter_request_from(0, part); }

  /// Adds filters at the server's end, before any reply has come. If the first request's head has
  /// passed the others, `passed` must hold it, and it goes through the new ones now.
  void append(Filters more, Part& passed);

  /// Whether the server's bytes must go through feed(). They need not before the first request,
  /// since no other protocol is filtered or is given a secret.
  bool reads_replies() const { return reads_replies_; }

  /// Call these three only once next() has returned nothing. `bytes` must last until it does again.
  void feed(std::string_view bytes) { unread_ = bytes; }
  void pause();
  void hang_up(bool is_orderly);

  /// How long the server may be silent before pause() is due. Nothing if nothing is held back.
  std::optional<std::chrono::milliseconds> patience() const;

  /// Does a bounded amount of work, and returns what the guest gets for it, which may be empty.
  /// Returns nothing once no work is left. Throws base::Error for a reply that must not pass.
  std::optional<std::string> next();

 private:
  static constexpr std::size_t kMaxAwaited = 1024;

  void filter_request_from(std::size_t first, Part& part);
  Part read_reply();

  Filters filters_;
  bool reads_replies_ = false;
  /// What kind of reply each unanswered request will get.
  std::deque<Parser::Kind> awaited_;
  std::string_view unread_;
  std::optional<Parser> reply_;
  bool has_body_ = false;
  bool ends_with_connection_ = false;
  bool is_websocket_ = false;
  /// A pause or a hang-up that the filters have yet to be told of.
  std::optional<Part::State> untold_;
  PartWriter writer_;
};

}  // namespace mayfly::agent::gateway
