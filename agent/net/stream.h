// The one type for a byte stream: a TCP or Unix socket, with or without TLS, a pipe or a device.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <boost/asio/posix/stream_descriptor.hpp>

#include "agent/async/task.h"
#include "agent/net/tls.h"
#include "base/fd.h"
#include "base/process.h"
#include "protocol/frame.h"

namespace mayfly::agent {

/// One task may read while another writes, and it must not be moved while either does. A peer that
/// has gone is a result, not an exception.
class Stream {
 public:
  /// `tls` is for a connection whose handshake has been done elsewhere.
  explicit Stream(base::Fd fd, std::optional<TlsEngine> tls = {});

  /// Returns some bytes, valid until the next read, or none at the end of the stream.
  Task<std::string_view> read(std::size_t limit = protocol::kChunkSize) {
    return tls_ ? read_tls(limit) : read_raw(limit);
  }

  /// Returns the next frame, valid until the next read, or nothing at the end of the stream.
  Task<std::optional<protocol::Frame>> read_frame();

  /// Returns how many bytes it took, or zero if the peer no longer reads. If it is cancelled and
  /// throws, it has taken none.
  Task<std::size_t> write_some(std::string_view bytes) {
    return tls_ ? write_tls(bytes) : write_raw(bytes);
  }

  /// Returns false if the peer no longer reads.
  Task<bool> write(std::string_view bytes);

  /// Also returns false if the peer has not taken everything in that time.
  Task<bool> write_within(Clock::duration limit, std::string_view bytes);

  /// Moves up to `limit` bytes to the socket `to`, without copying them. Neither stream may have
  /// TLS. `count` hears of the bytes before they go on, and may throw. Returns false if `to` no
  /// longer reads. It may stop early, so only a read() finds the end of the stream.
  Task<bool> splice_to(Stream& to, std::uint64_t limit, std::function<void(std::size_t)> count);

  /// Tells the peer that nothing more will come, under TLS with a close_notify. Reading goes on.
  Task<> end_writing();

  /// Ends writing, and discards input until the peer closes or the time is up. Closing a socket
  /// with unread input resets the connection, which can cost the peer the last bytes sent to it.
  Task<> linger(Clock::duration limit = std::chrono::seconds(5));

  /// Shuts the socket down beneath any TLS. `direction` is SHUT_RD, SHUT_WR or SHUT_RDWR.
  void shut_down(int direction);

  /// Closes the descriptor at once. A read or write that is under way throws, as if cancelled.
  void close();

  /// Does the handshake, after which reads and writes go through TLS. `received` is what has been
  /// read from the peer already. If it returns false, tls_failure() says why.
  Task<bool> start_tls(TlsSession session, std::string_view received = {});
  bool is_tls() const { return tls_ != nullptr; }
  /// Why the handshake failed or how the peer broke the protocol. Otherwise it is empty.
  std::string tls_failure() const { return tls_ ? tls_->engine.failure() : ""; }
  /// After the end of the stream: whether its TLS ended without a close_notify.
  bool was_cut_short() const { return tls_ && !tls_->engine.peer_has_closed(); }

  /// Whether a read or a write has met an error, such as a reset, rather than an orderly end.
  bool is_broken() const { return is_broken_ || (tls_ && !tls_->engine.failure().empty()); }

  /// Whether an idle connection has become useless: the peer has closed it, or has spoken out of
  /// turn. It may consume what the peer sent.
  bool is_stale();

  /// Ends once the socket can be neither read nor written, which the end of its data does not show.
  Task<> until_hung_up();

  /// Ends once the peer has acknowledged all that was written. A reset would discard the rest.
  Task<> until_delivered();

  /// Ends once the kernel holds no more than `bytes` for the peer.
  Task<> until_queue_is_within(std::size_t bytes);

  /// The peer's IP address. It is empty for any stream but TCP.
  std::string peer_address();

  /// These two do nothing to any stream but TCP.
  void set_reset_on_close(bool reset);
  void send_without_delay();

  /// Gives up the descriptor of a stream without TLS.
  base::Fd release() { return base::Fd(descriptor_.release()); }

 private:
  struct Tls {
    explicit Tls(TlsEngine ready) : engine(std::move(ready)) {}

    TlsEngine engine;
    /// Records that have left the engine, and how many of their bytes the socket has taken.
    std::string records;
    std::size_t sent = 0;
    bool is_flushing = false;
    Signal flushed;
  };

  Task<std::string_view> read_raw(std::size_t limit = protocol::kChunkSize);
  Task<std::size_t> write_raw(std::string_view bytes);
  Task<std::string_view> read_tls(std::size_t limit);
  Task<std::size_t> write_tls(std::string_view bytes);
  Task<> feed_tls(bool& is_open);
  Task<bool> flush_tls();
  Task<> flush_tls_and_wait();
  Task<> end_and_discard_input();

  asio::posix::stream_descriptor descriptor_;
  std::unique_ptr<char[]> buffer_;
  std::unique_ptr<Tls> tls_;
  protocol::FrameReader frames_;
  bool is_broken_ = false;
};

/// Serves one connection to its end.
using Service = std::function<Task<>(Stream)>;

/// Stream::is_stale() for a socket outside the loop. `tls` is null if it has none.
bool is_stale(int socket, TlsEngine* tls);

/// Copies until `from` ends or `to` no longer reads, and then ends the writing to `to`.
Task<> copy_stream(Stream& from, Stream& to);

/// Waits for a descriptor that something else will read. Only one task may do so at a time.
Task<> until_readable(const base::Fd& fd);

/// Waits for a child without blocking the loop, and returns its exit status.
Task<int> exit_status(base::Process& process);

}  // namespace mayfly::agent
