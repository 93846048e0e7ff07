// The guest's side of a connection. What is read from it has been inspected, and what is written
// to it goes through the filters.
#pragma once

#include "agent/async/failure.h"
#include "agent/gateway/protocols/inspector.h"
#include "agent/net/stream.h"

namespace mayfly::agent::gateway {

/// The stream sends without delay, and closing it resets the connection until that is turned off.
Stream make_relay_stream(base::Fd socket);

/// Hears of bytes before they go on, and throws base::Error to stop them.
using CountBytes = std::function<void(std::size_t sent, std::size_t received)>;

class GuestStream {
 public:
  /// `count` gets the bytes as the guest sends and receives them. On the server's side of the
  /// filters, their number would tell the length of a secret.
  GuestStream(base::Fd socket, CheckHost check, CountBytes count, Filters filters)
      : stream_(make_relay_stream(std::move(socket))),
        count_(std::move(count)),
        inspector_(std::in_place, std::move(check), std::move(filters)) {}

  Stream& stream() { return stream_; }
  Protocol protocol() const { return inspector_->protocol(); }

  /// Waits until read() has something to return or to throw. Cancelling it loses nothing.
  Task<> until_ready();
  bool is_ready() const { return !passed_.empty() || has_ended_ || refusal_; }
  void throw_if_refused() const { rethrow(refusal_); }

  /// Returns bytes that may go to the server, valid until the next read, or none at the end.
  Task<std::string_view> read();

  /// Passes on some of the server's bytes. Returns false if the guest has gone.
  Task<bool> write(std::string_view bytes);

  /// Both pass bytes on without copying them, for as long as those need no inspection. They return
  /// false if the receiver has gone.
  Task<bool> splice_to(Stream& server);
  Task<bool> splice_from(Stream& server);

  /// Reads from `server`. If that keeps it waiting, the guest gets what the filters can release.
  Task<std::string_view> read_from(Stream& server);

  /// Tells the filters and the inspector that the server will say no more.
  Task<> end_replies(bool is_orderly);

  /// Answers the hello that is ready, and from then on inspects what is inside TLS. Returns false
  /// if the handshake fails.
  Task<bool> terminate_tls(TlsSession session, CheckHost check, Filters filters);

  /// Only for HTTP, and only before the first read().
  void append_filters(Filters more) { passed_ = inspector_->append_filters(std::move(more)); }

  /// Tells the guest in its own protocol if it can, and otherwise by the reset that follows.
  Task<> send_refusal(base::Error why);

 private:
  Task<bool> write_unfiltered(std::string_view bytes);
  Task<bool> drain_filters();
  Task<std::string_view> read_patiently(Stream& server, Clock::duration patience);
  Task<> write_and_linger(std::string_view bytes);

  Stream stream_;
  CountBytes count_;
  /// What the guest has sent since read() last returned.
  std::size_t uncounted_ = 0;
  std::optional<Inspector> inspector_;
  std::string_view unread_;
  std::string_view passed_;
  bool has_ended_ = false;
  Failure refusal_;
  bool is_writing_ = false;
  Signal server_spoke_;
};

}  // namespace mayfly::agent::gateway
