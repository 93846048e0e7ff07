// The part of Stream that is for bulk traffic, which passes from socket to socket through a pipe.

#include <fcntl.h>
#include <linux/sock_diag.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include <boost/asio/use_awaitable.hpp>

#include "agent/net/stream.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

/// One step moves no more than this, and then the loop's other tasks have their turn.
constexpr std::size_t kMostSpliced = base::kMiB;
/// With less room than this in the socket, it is better to wait for more.
constexpr std::size_t kLeastSpliced = 32 * base::kKiB;
/// It sets how many pieces a pipe holds, and a socket's pieces may be larger than a page.
constexpr int kPipeBytes = 256 * base::kKiB;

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
    ::fcntl(ends[0], F_SETPIPE_SZ, kPipeBytes);
  }
  return pipe;
}

struct SendQueue {
  std::size_t used = 0;
  std::size_t room = 0;
};

SendQueue send_queue_of(int socket) {
  std::array<std::uint32_t, SK_MEMINFO_VARS> memory{};
  socklen_t size = sizeof(memory);
  ::getsockopt(socket, SOL_SOCKET, SO_MEMINFO, memory.data(), &size);
  const std::uint32_t limit = memory[SK_MEMINFO_SNDBUF];
  const std::uint32_t used =
      std::max(memory[SK_MEMINFO_WMEM_QUEUED], memory[SK_MEMINFO_WMEM_ALLOC]);
  return {used, limit - std::min(limit, used)};
}

/// Returns how many bytes it moved, and sets `has_failed` at an error, which a socket tells once.
std::size_t splice_some(int from, int to, std::size_t limit, bool& has_failed) {
  const ssize_t count = ::splice(from, nullptr, to, nullptr, limit, SPLICE_F_NONBLOCK);
  has_failed |= count < 0 && errno != EAGAIN && errno != EINTR;
  return std::max<ssize_t>(count, 0);
}

}  // namespace

Task<bool> Stream::splice_to(Stream& to, std::uint64_t limit,
                             std::function<void(std::size_t)> count) {
  using Descriptor = asio::posix::stream_descriptor;
  for (Descriptor* descriptor : {&descriptor_, &to.descriptor_}) {
    if (!descriptor->native_non_blocking()) {
      descriptor->native_non_blocking(true);
    }
  }
  const int target = to.descriptor_.native_handle();
  while (limit > 0) {
    // Even if bytes are waiting, this gives the other tasks their turn.
    co_await descriptor_.async_wait(Descriptor::wait_read, asio::use_awaitable);
    std::size_t room = send_queue_of(target).room;
    if (room < kLeastSpliced) {
      co_await to.descriptor_.async_wait(Descriptor::wait_write, asio::use_awaitable);
      room = std::max(send_queue_of(target).room, kLeastSpliced);
    }

    base::Pipe pipe = take_empty_pipe();
    if (!pipe.reader) {
      break;
    }
    const std::size_t taken = splice_some(descriptor_.native_handle(), pipe.writer.get(),
                                          std::min({limit, room, kMostSpliced}), is_broken_);
    if (taken == 0) {
      empty_pipe = std::move(pipe);
      break;
    }
    count(taken);
    limit -= taken;
    std::string rest(taken - splice_some(pipe.reader.get(), target, taken, to.is_broken_), '\0');
    if (!rest.empty() && ::read(pipe.reader.get(), rest.data(), rest.size()) != std::ssize(rest)) {
      to.is_broken_ = true;
      co_return false;
    }
    empty_pipe = std::move(pipe);
    if (!rest.empty()) {
      const bool is_written = co_await to.write(rest);
      if (!is_written) {
        co_return false;
      }
    }
  }
  co_return true;
}

Task<> Stream::until_queue_is_within(std::size_t bytes) {
  while (send_queue_of(descriptor_.native_handle()).used > bytes) {
    co_await sleep_for(std::chrono::milliseconds(100));
  }
}

}  // namespace mayfly::agent
