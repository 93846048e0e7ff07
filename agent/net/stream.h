// A socket, pipe or device that tasks read and write.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <boost/asio/posix/stream_descriptor.hpp>

#include "agent/async/task.h"
#include "base/fd.h"
#include "base/process.h"
#include "protocol/frame.h"

namespace mayfly::agent {

/// One task may read while another writes. A peer that has gone is a result, not an exception.
class Stream {
 public:
  explicit Stream(base::Fd fd);

  /// Some bytes, valid until the next read; none at the end of the stream.
  Task<std::string_view> read(std::size_t limit = protocol::kChunkSize);

  /// The next frame, valid until the next read; nothing at the end of the stream.
  Task<std::optional<protocol::Frame>> read_frame();

  /// How many of the bytes it took; none if the peer no longer reads.
  Task<std::size_t> write_some(std::string_view bytes);

  /// False if the peer no longer reads.
  Task<bool> write(std::string_view bytes);

  /// Also false if the peer has not taken it all in that time.
  Task<bool> write_within(Clock::duration limit, std::string_view bytes);

  /// For something else to take over the socket.
  base::Fd duplicate();

  /// `direction` is SHUT_RD or SHUT_WR.
  void shut_down(int direction);

  /// Whether a read or a write has met an error, such as a reset, rather than an orderly end.
  bool is_broken() const { return is_broken_; }

  /// These two are for TCP, and do nothing to other streams.
  void set_reset_on_close(bool reset);
  void send_without_delay();

 private:
  asio::posix::stream_descriptor descriptor_;
  std::unique_ptr<char[]> buffer_;
  protocol::FrameReader frames_;
  bool is_broken_ = false;
};

/// Waits for a descriptor that something else will read. Only one task may do so at a time.
Task<> until_readable(const base::Fd& fd);

/// Waits for a child without blocking the loop, and returns its exit status.
Task<int> exit_status(base::Process& process);

}  // namespace mayfly::agent
