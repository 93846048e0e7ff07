// Carries input, output and results between the agent and a running process.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "rootfs/guest/connection.h"
#include "rootfs/guest/process.h"

namespace mayfly::rootfs {

/// Neither side can make it wait past the deadline, and it reads from one only as fast as the other
/// takes the bytes.
class Relay {
 public:
  using Clock = std::chrono::steady_clock;

  Relay(Connection& agent, Process& process, Reaper& reaper)
      : agent_(agent), process_(process), streams_(process.streams()), reaper_(reaper) {}

  /// Returns once the process has ended, or has been killed at the deadline, and its output is sent
  /// or queued.
  protocol::guest::Exit run_until(Clock::time_point deadline);

  /// Adds a line of our own to the process's stderr.
  void remark(std::string_view sentence);

 private:
  std::optional<std::uint8_t> exit_code() const;
  void wait_and_carry(Clock::time_point deadline);
  void carry_input();
  std::size_t carry_output();
  std::size_t carry_errors();
  std::size_t carry_results();
  void carry_what_is_left();

  Connection& agent_;
  Process& process_;
  Process::Streams& streams_;
  Reaper& reaper_;
  std::string unwritten_input_;
  protocol::FrameReader channel_;
  std::optional<std::uint8_t> reported_exit_code_;
  bool errors_end_mid_line_ = false;
};

}  // namespace mayfly::rootfs
