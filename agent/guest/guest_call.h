// The agent's side of one call to a guest, with every time limit enforced from the host.
#pragma once

#include "agent/guest/call_io.h"
#include "agent/guest/guest_channel.h"
#include "agent/guest/reply_checker.h"
#include "agent/runtime/guest_time.h"

namespace mayfly::agent {

struct Job {
  /// The messages that follow the input's files. The last is the Run, Exec or Cell.
  std::vector<protocol::guest::Message> opening;
  /// Zero means no timeout.
  std::chrono::milliseconds timeout{};
  bool wants_artifacts = false;
};

class GuestCall {
 public:
  struct Limits {
    std::uint64_t disk_bytes = 0;
    /// How long the guest may keep us waiting when it is not running the code.
    Clock::duration answer_limit = std::chrono::seconds(15);
    /// How long it has after the code's timeout to report that itself.
    Clock::duration grace = std::chrono::seconds(5);
    GuestClock now = Clock::now;
    /// See Vm::time_held().
    std::function<Clock::duration()> time_held = [] { return Clock::duration(); };
  };

  GuestCall(GuestChannel channel, const Job& job, Input& input, Output output, Limits limits)
      : channel_(std::move(channel)),
        job_(job),
        input_(input),
        output_(std::move(output)),
        limits_(std::move(limits)),
        checker_(limits_.disk_bytes),
        deadline_(limits_.now) {}

  /// Delivers every event but the Outcome. If the guest stopped answering or closed the connection,
  /// returns words that say so, and that complete "the guest ...".
  Task<std::optional<std::string>> run();

  /// The caller fills in the timings and the denials.
  const Outcome& outcome() const { return outcome_; }
  Clock::time_point code_ended_at() const { return code_ended_at_; }
  bool has_code_ended() const { return checker_.stage() > ReplyChecker::Stage::kRunning; }

 private:
  Task<> send();
  bool is_over() const;
  Task<> receive();
  Task<> deliver(protocol::guest::Message message);
  Task<> tell_user(std::string lines);

  GuestChannel channel_;
  const Job& job_;
  Input& input_;
  Output output_;
  Limits limits_;
  ReplyChecker checker_;
  GuestDeadline deadline_;
  Clock::time_point code_due_at_;
  std::size_t late_bytes_ = 0;
  bool closed_ = false;
  bool is_mid_line_ = false;
  Outcome outcome_;
  Clock::time_point code_ended_at_;
};

}  // namespace mayfly::agent
