// Runs a connection's requests and replies through its filters, with no I/O.
#pragma once

#include <deque>

#include "agent/gateway/filters/part_codec.h"

namespace mayfly::agent::gateway {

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
