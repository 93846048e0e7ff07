#include "agent/net/stream.h"

#include <linux/sockios.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>

#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

void throw_if_cancelled(const boost::system::error_code& error) {
  if (error == asio::error::operation_aborted) {
    throw boost::system::system_error(error);
  }
}

}  // namespace

Stream::Stream(base::Fd fd, std::optional<TlsEngine> tls)
    : descriptor_(loop(), fd.release()),
      buffer_(std::make_unique_for_overwrite<char[]>(protocol::kChunkSize)),
      tls_(tls ? std::make_unique<Tls>(std::move(*tls)) : nullptr) {}

Task<std::string_view> Stream::read_raw(std::size_t limit) {
  boost::system::error_code error;
  auto token = asio::redirect_error(asio::use_awaitable, error);
  const auto space = asio::buffer(buffer_.get(), std::min(limit, protocol::kChunkSize));
  const std::size_t count = co_await descriptor_.async_read_some(space, token);
  throw_if_cancelled(error);
  is_broken_ |= error && error != asio::error::eof;
  co_return std::string_view(buffer_.get(), count);
}

Task<std::optional<protocol::Frame>> Stream::read_frame() {
  auto frame = frames_.next();
  while (!frame) {
    const std::string_view bytes = co_await read();
    if (bytes.empty()) {
      break;
    }
    frames_.feed(bytes);
    frame = frames_.next();
  }
  co_return frame;
}

Task<std::size_t> Stream::write_raw(std::string_view bytes) {
  boost::system::error_code error;
  auto token = asio::redirect_error(asio::use_awaitable, error);
  const auto buffer = asio::buffer(bytes);
  const std::size_t count = co_await descriptor_.async_write_some(buffer, token);
  throw_if_cancelled(error);
  is_broken_ |= error.failed();
  co_return count;
}

Task<bool> Stream::write(std::string_view bytes) {
  for (std::size_t count = 1; count > 0 && !bytes.empty(); bytes.remove_prefix(count)) {
    count = co_await write_some(bytes);
  }
  if (tls_ && bytes.empty()) {
    // This throws if the last write_tls() was cancelled with records still to send.
    co_return co_await flush_tls();
  }
  co_return bytes.empty();
}

Task<bool> Stream::write_within(Clock::duration limit, std::string_view bytes) {
  bool written = false;
  co_await within(limit, into(written, write(bytes)));
  co_return written;
}

Task<bool> Stream::start_tls(TlsSession session, std::string_view received) {
  tls_ = std::make_unique<Tls>(TlsEngine(std::move(session)));
  TlsEngine& engine = tls_->engine;
  engine.feed(received);
  for (bool needs_more = engine.start_handshake(); needs_more;) {
    co_await flush_tls();
    const std::string_view bytes = co_await read_raw();
    needs_more = engine.continue_handshake(bytes);
  }
  co_await flush_tls();
  co_return engine.failure().empty();
}

/// The engine is fed only once it has nothing left to decrypt, which carries back-pressure.
Task<std::string_view> Stream::read_tls(std::size_t limit) {
  const std::span space(buffer_.get(), std::min(limit, protocol::kChunkSize));
  while (true) {
    if (const auto plain = tls_->engine.decrypt(space)) {
      co_return *plain;
    }
    bool is_open = false;
    // The peer may be waiting for an alert of ours, or for what a cancelled write left behind. It
    // may also read no more, so reading does not wait for that.
    if (tls_->engine.has_output() || (!tls_->is_flushing && !tls_->records.empty())) {
      co_await first_of(flush_tls_and_wait(), feed_tls(is_open));
    } else {
      co_await feed_tls(is_open);
    }
    if (!is_open) {
      co_return std::string_view();
    }
  }
}

Task<> Stream::feed_tls(bool& is_open) {
  const std::string_view bytes = co_await read_raw();
  tls_->engine.feed(bytes);
  is_open = !bytes.empty();
}

Task<> Stream::flush_tls_and_wait() {
  co_await flush_tls();
  co_await until_cancelled();
}

Task<std::size_t> Stream::write_tls(std::string_view bytes) {
  bytes = bytes.substr(0, protocol::kChunkSize);
  bool is_open = co_await flush_tls();
  if (!is_open || !tls_->engine.encrypt(bytes)) {
    co_return 0;
  }
  try {
    is_open = co_await flush_tls();
  } catch (const boost::system::system_error&) {
    // The engine cannot give the bytes back, so they count as taken, and go out with the next
    // flush. The cancellation takes effect at the caller's next co_await.
    is_open = descriptor_.is_open();
  }
  co_return is_open ? bytes.size() : 0;
}

/// Sends the engine's output, for the reader or the writer. False if the peer no longer reads.
Task<bool> Stream::flush_tls() {
  Tls& tls = *tls_;
  while (tls.is_flushing) {
    co_await tls.flushed.wait();
  }
  tls.is_flushing = true;
  const base::ScopeExit let_other_flush([&tls] {
    tls.is_flushing = false;
    tls.flushed.notify();
  });
  bool is_open = true;
  while (is_open && (!tls.records.empty() || tls.engine.has_output())) {
    if (tls.records.empty()) {
      tls.records = tls.engine.take_output();
    }
    const std::size_t count = co_await write_raw(std::string_view(tls.records).substr(tls.sent));
    is_open = count > 0;
    tls.sent += count;
    if (!is_open || tls.sent == tls.records.size()) {
      tls.records.clear();
      tls.sent = 0;
    }
  }
  co_return is_open;
}

Task<> Stream::end_writing() {
  if (tls_ && tls_->engine.failure().empty() && tls_->engine.send_close_notify()) {
    co_await flush_tls();
  }
  shut_down(SHUT_WR);
}

Task<> Stream::linger(Clock::duration limit) {
  if (descriptor_.is_open()) {
    co_await within(limit, end_and_discard_input());
  }
}

Task<> Stream::end_and_discard_input() {
  co_await end_writing();
  for (bool is_open = true; is_open;) {
    const std::string_view bytes = co_await read_raw();
    is_open = !bytes.empty();
  }
}

void Stream::shut_down(int direction) { ::shutdown(descriptor_.native_handle(), direction); }

void Stream::close() {
  boost::system::error_code ignored;
  descriptor_.close(ignored);
}

bool Stream::is_stale() {
  return agent::is_stale(descriptor_.native_handle(), tls_ ? &tls_->engine : nullptr);
}

Task<> Stream::until_hung_up() {
  // A second descriptor leaves the events of the reader and the writer undisturbed.
  asio::posix::stream_descriptor watch(
      loop(), base::check(::fcntl(descriptor_.native_handle(), F_DUPFD_CLOEXEC, 0),
                          "cannot duplicate a socket"));
  co_await watch.async_wait(asio::posix::stream_descriptor::wait_error, asio::use_awaitable);
}

Task<> Stream::until_delivered() {
  // No event says that the queue has emptied.
  const int socket = descriptor_.native_handle();
  for (int queued = 0; !is_broken() && ::ioctl(socket, SIOCOUTQ, &queued) == 0 && queued > 0;) {
    co_await sleep_for(std::chrono::milliseconds(10));
  }
}

std::string Stream::peer_address() {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  std::array<char, NI_MAXHOST> text{};
  if (::getpeername(descriptor_.native_handle(), address, &size) == 0 &&
      storage.ss_family != AF_UNIX) {
    ::getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  }
  return text.data();
}

void Stream::set_reset_on_close(bool reset) {
  const ::linger option{.l_onoff = reset};
  ::setsockopt(descriptor_.native_handle(), SOL_SOCKET, SO_LINGER, &option, sizeof(option));
}

void Stream::send_without_delay() {
  const int on = 1;
  ::setsockopt(descriptor_.native_handle(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

bool is_stale(int socket, TlsEngine* tls) {
  std::array<char, 4096> bytes;
  // TLS has records that carry no data, such as the session tickets that follow a handshake.
  while (tls == nullptr || !tls->decrypt(bytes)) {
    const ssize_t count = ::recv(socket, bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (count <= 0 || tls == nullptr) {
      return count >= 0 || errno != EAGAIN;
    }
    tls->feed({bytes.data(), static_cast<std::size_t>(count)});
  }
  return true;
}

Task<> copy_stream(Stream& from, Stream& to) {
  for (bool open = true; open;) {
    const std::string_view bytes = co_await from.read();
    open = !bytes.empty();
    if (open) {
      open = co_await to.write(bytes);
    }
  }
  co_await to.end_writing();
}

Task<> until_readable(const base::Fd& fd) {
  // Borrowed, not duplicated: waiting has to work when descriptors have run out.
  struct Watch : asio::posix::stream_descriptor {
    explicit Watch(int borrowed) : asio::posix::stream_descriptor(loop(), borrowed) {}
    ~Watch() { release(); }
  };
  Watch watch(fd.get());
  co_await watch.async_wait(Watch::wait_read, asio::use_awaitable);
}

Task<int> exit_status(base::Process& process) {
  co_await until_readable(process.ended());
  co_return process.wait();
}

}  // namespace mayfly::agent
