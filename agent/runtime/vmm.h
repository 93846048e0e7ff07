// One mayfly-vmm process, as the agent sees it. Nothing that it says is trusted.
#pragma once

#include <deque>
#include <memory>
#include <string>

#include "agent/async/task.h"
#include "agent/net/stream.h"
#include "agent/runtime/admission.h"
#include "agent/runtime/console.h"
#include "agent/runtime/spawner.h"
#include "protocol/control.h"

namespace mayfly::agent {

class Vmm {
 public:
  explicit Vmm(std::unique_ptr<VmmProcess> process)
      : process_(std::move(process)), console_pipe_(std::move(process_->console)) {}

  bool has_ended() const;
  /// Whether it has sent something that is yet to be read, such as the answer to its Restore.
  bool has_spoken() const;
  VmmProcess& process() const { return *process_; }
  const std::shared_ptr<Console>& console() const { return console_; }

  /// Null while it is blank, and once it has been killed.
  Account* account() const { return account_.get(); }
  void charge(Admission::Reservation account);
  /// Returns once the process has ended, and its memory is free for others.
  Task<> kill();

  /// When it was given to its VM, or taken from the pool.
  Clock::time_point started_at() const { return started_at_; }
  void start_clock(Clock::time_point at) { started_at_ = at; }

  /// If the socket is full, the request is queued, and sent during supervise().
  void send(protocol::control::Request request);

  /// A stream to mayfly-guest, which may be written at once.
  Stream connect();
  /// The same for a VM's one call. The guest never sees it close, and so does not start to clean
  /// up while the reply is being written.
  Stream connect_until_killed();

  /// Runs `work`, but throws as soon as the guest stops or the VMM dies.
  Task<> supervise(Task<> work);

  /// The answer to the oldest request that has one, or its failure. Only during supervise().
  Task<protocol::control::Done> done();

  /// For a VM that was restored with `taps_on_demand`. Only during supervise().
  Task<> until_it_wants_taps();

  /// Whether the guest's writes are being held until the host's disk has room. Only during
  /// supervise().
  bool is_disk_full() const { return is_disk_full_; }

  /// Throws kGuestFailed: "the guest <what>", with the console's last lines. If the host's disk is
  /// full, that is blamed instead.
  [[noreturn]] void fail(std::string_view what) const;

 private:
  void flush();
  Task<> keep_flushing();
  Task<> read_replies();
  Task<> read_console();

  Clock::time_point started_at_;
  std::unique_ptr<VmmProcess> process_;
  Admission::Reservation account_;
  Stream console_pipe_;
  base::Fd kept_connection_;
  bool wants_taps_ = false;
  bool is_disk_full_ = false;
  std::shared_ptr<Console> console_ = std::make_shared<Console>();
  std::deque<protocol::control::Reply> answers_;
  std::deque<protocol::control::Request> unsent_;
  std::size_t unanswered_ = 0;
  Signal changed_;
};

}  // namespace mayfly::agent
