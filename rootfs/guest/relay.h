// Carries input, output and results between the agent and a running process.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "rootfs/guest/code_clock.h"
#include "rootfs/guest/connection.h"
#include "rootfs/guest/process.h"

namespace mayfly::rootfs {

inline constexpr std::uint8_t kTimedOutCode = 124;
inline constexpr std::uint8_t kKilledCode = 137;

/// How long to wait for a pipe that a child still holds. It may be `tee`, about to write the last
/// lines, or a server that will never close it.
inline constexpr std::chrono::milliseconds kPatienceWithChildren{100};

/// Neither side can make it wait past a deadline, and it reads from one only as fast as the other
/// takes the bytes.
class Relay {
 public:
  enum class Stop : std::uint8_t { kEnded, kTimedOut, kCancelled };

  Relay(Connection& agent, Process& process)
      : agent_(agent), process_(process), streams_(process.streams()) {}

  /// Queues a frame for the process's channel.
  void tell(std::string frame) { unwritten_frame_ = std::move(frame); }

  /// Goes on until the code has ended, at most. `cancelled` is a descriptor, if there is one.
  Stop run_until(CodeClock::Time deadline, int cancelled = -1);

  /// Interrupts a cell, and gives it this long to end.
  void interrupt(std::chrono::milliseconds patience);

  /// As the interpreter reported it, or else as the process ended.
  const std::optional<protocol::guest::Exit>& exit() const { return exit_; }
  bool exit_was_reported() const { return exit_was_reported_; }

  /// Gives children that hold the streams a moment to finish their output.
  void wait_for_children();

  /// Queues whatever has been written by now, however slow the agent is.
  void carry_what_is_left();

  /// Adds a line of our own to the process's stderr.
  void remark(std::string_view sentence);

  /// Remarks on the limits on memory and processes that the code has met.
  void remark_on_limits();

 private:
  void wait_and_carry(CodeClock::Time deadline, int cancelled = -1);
  void carry_input();
  void end_input();
  std::size_t carry_output();
  std::size_t carry_errors();
  std::size_t carry_reports();

  Connection& agent_;
  Process& process_;
  Process::Streams& streams_;
  std::size_t max_queued_ = protocol::kChunkSize;
  std::string unwritten_input_;
  std::string unwritten_frame_;
  std::optional<CodeClock::Time> next_end_of_file_;
  std::optional<protocol::guest::Exit> exit_;
  bool exit_was_reported_ = false;
  bool is_cancelled_ = false;
  bool cell_has_begun_ = false;
  bool is_mid_line_ = false;
};

std::size_t bytes_waiting_in(const base::Fd& pipe);

/// A request's deadline, where a timeout of zero is none.
CodeClock::Time deadline_for(std::chrono::milliseconds timeout);

}  // namespace mayfly::rootfs
