// One mayfly-vmm process, as the agent sees it. Nothing that it says is trusted.
#pragma once

#include <deque>
#include <string>

#include "agent/async/stream.h"
#include "agent/async/task.h"
#include "agent/config/folders.h"
#include "base/process.h"
#include "protocol/control.h"

namespace mayfly::agent {

class Vmm {
 public:
  explicit Vmm(const Path& program);

  Clock::time_point started_at() const { return started_at_; }

  void send(const protocol::control::Request& request);

  /// A stream to mayfly-guest, which may be written at once.
  Stream connect();

  /// Runs `work`, but throws as soon as a request fails, the guest stops or the VMM dies.
  Task<> supervise(Task<> work);

  /// The answer to the oldest request that has one. Only for work under supervise().
  Task<protocol::control::Done> done();

  /// Throws kGuestFailed: "the guest <what>", with the console's last lines.
  [[noreturn]] void fail(std::string_view what) const;

  Task<> kill();

 private:
  struct Ends;
  Vmm(const Path& program, Ends ends);

  Task<> read_replies();
  Task<> read_console();
  Task<> finish_console();

  Clock::time_point started_at_ = Clock::now();
  base::Fd control_;
  Stream console_;
  base::Process process_;
  std::string console_tail_;
  bool console_ended_ = false;
  std::deque<protocol::control::Done> answers_;
  std::size_t unanswered_ = 0;
  Signal changed_;
};

}  // namespace mayfly::agent
