// Stream::splice_to(), which passes pages from socket to socket through a pipe.

#include <fcntl.h>
#include <linux/sock_diag.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "agent/net/stream.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

/// One step moves no more than this, and then the loop's other tasks have their turn.
constexpr std::size_t kMostSpliced = 256 * base::kKiB;
/// With less room than this in the socket, it is better to wait for more.
constexpr std::size_t kLeastSpliced = 32 * base::kKiB;

/// All connections of a thread share a pipe, since the kernel limits each user's memory in pipes.
/// A step takes it, and puts it back only if it is empty, so no bytes can reach another connection.
thread_local base::Pipe empty_pipe;

/// Has no descriptors if the process has run out.
base::Pipe take_empty_pipe() {
  base::Pipe pipe = std::move(empty_pipe);
  if (std::array<int, 2> ends{};
      !pipe.reader && ::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0) {
    pipe = {base::Fd(ends[0]), base::Fd(ends[1])};
    // If this is refused, the steps are only smaller.
    ::fcntl(ends[0], F_SETPIPE_SZ, kMostSpliced);
  }
  return pipe;
}

std::size_t room_to_send(int socket) {
  std::array<std::uint32_t, SK_MEMINFO_VARS> memory{};
  socklen_t size = sizeof(memory);
  ::getsockopt(socket, SOL_SOCKET, SO_MEMINFO, memory.data(), &size);
  const std::uint32_t limit = memory[SK_MEMINFO_SNDBUF];
  const std::uint32_t used =
      std::max(memory[SK_MEMINFO_WMEM_QUEUED], memory[SK_MEMINFO_WMEM_ALLOC]);
  return limit - std::min(limit, used);
}

/// Returns how many bytes it moved, and sets `has_failed` at an error, which a socket tells once.
std::size_t splice_some(int from, int to, std::size_t limit, bool& has_failed) {
  const ssize_t count = ::splice(from, nullptr, to, nullptr, limit, SPLICE_F_NONBLOCK);
  has_failed |= count < 0 && errno != EAGAIN && errno != EINTR;
  return std::max<ssize_t>(count, 0);
}

}  // namespace

Task<std::optional<std::size_t>> Stream::splice_to(Stream& to, std::size_t limit,
                                                   const std::function<void(std::size_t)>& count) {
  for (auto* descriptor : {&descriptor_, &to.descriptor_}) {
    if (!descriptor->native_non_blocking()) {
      descriptor->native_non_blocking(true);
    }
  }
  const int target = to.descriptor_.native_handle();
  std::size_t room = room_to_send(target);
  if (room < kLeastSpliced) {
    co_await to.descriptor_.async_wait(asio::posix::stream_descriptor::wait_write,
                                       asio::use_awaitable);
    room = std::max(room_to_send(target), kLeastSpliced);
  } else {
    co_await asio::post(loop(), asio::use_awaitable);
  }

  base::Pipe pipe = take_empty_pipe();
  if (!pipe.reader) {
    co_return 0;
  }
  const std::size_t taken = splice_some(descriptor_.native_handle(), pipe.writer.get(),
                                        std::min({limit, room, kMostSpliced}), is_broken_);
  std::string rest;
  if (taken > 0) {
    count(taken);
    rest.resize(taken - splice_some(pipe.reader.get(), target, taken, to.is_broken_));
  }
  if (!rest.empty() && ::read(pipe.reader.get(), rest.data(), rest.size()) != std::ssize(rest)) {
    to.is_broken_ = true;
    co_return std::nullopt;
  }
  empty_pipe = std::move(pipe);
  if (!rest.empty()) {
    const bool is_written = co_await to.write(rest);
    if (!is_written) {
      co_return std::nullopt;
    }
  }
  co_return taken;
}

}  // namespace mayfly::agent
