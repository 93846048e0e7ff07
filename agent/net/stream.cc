#include "agent/net/stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/error.h"

namespace mayfly::agent {
namespace {

void throw_if_cancelled(const boost::system::error_code& error) {
  if (error == asio::error::operation_aborted) {
    throw boost::system::system_error(error);
  }
}

}  // namespace

Stream::Stream(base::Fd fd)
    : descriptor_(loop(), fd.release()),
      buffer_(std::make_unique_for_overwrite<char[]>(protocol::kChunkSize)) {}

Task<std::string_view> Stream::read(std::size_t limit) {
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

Task<std::size_t> Stream::write_some(std::string_view bytes) {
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
  co_return bytes.empty();
}

Task<bool> Stream::write_within(Clock::duration limit, std::string_view bytes) {
  bool written = false;
  co_await within(limit, into(written, write(bytes)));
  co_return written;
}

base::Fd Stream::duplicate() {
  return base::Fd(base::check(::fcntl(descriptor_.native_handle(), F_DUPFD_CLOEXEC, 0),
                              "cannot duplicate a socket"));
}

void Stream::shut_down(int direction) { ::shutdown(descriptor_.native_handle(), direction); }

void Stream::set_reset_on_close(bool reset) {
  const linger option{.l_onoff = reset};
  ::setsockopt(descriptor_.native_handle(), SOL_SOCKET, SO_LINGER, &option, sizeof(option));
}

void Stream::send_without_delay() {
  const int on = 1;
  ::setsockopt(descriptor_.native_handle(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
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
