// The agent's front door: serves protocol/control.h on one socket.
#pragma once

#include <memory>
#include <optional>

#include "base/fd.h"
#include "devices/event_loop.h"
#include "protocol/control.h"
#include "vmm/host.h"
#include "vmm/machine.h"
#include "vmm/prefetcher.h"

namespace mayfly::vmm {

/// Stops the loop once it has said that the guest stopped, or when the socket closes and no other
/// can take its place.
class ControlServer {
 public:
  ControlServer(Host& host, base::Fd socket);

 private:
  using Done = protocol::control::Done;

  void await_request();
  void await_next_agent();
  bool make_final_save();
  /// Both are false if the agent has gone.
  bool serve_request();
  bool reply(const protocol::control::Reply& reply);

  Done serve(protocol::control::Boot boot);
  Done serve(protocol::control::Restore restore);
  Done serve(protocol::control::Pause);
  Done serve(protocol::control::Resume);
  Done serve(protocol::control::Save save);
  Done serve(protocol::control::Measure);
  Done serve(protocol::control::Restack restack);
  Done serve(protocol::control::Outlive outlive);
  Done serve(protocol::control::Replug replug);
  Done serve(protocol::control::Spill spill);
  void connect(protocol::control::Connect request);

  Machine& machine();
  void check_no_machine() const;
  Machine::EndHandler end_handler();
  Done start(Stopwatch& stopwatch);

  Host& host_;
  base::Fd socket_;
  std::optional<protocol::control::Outlive> outlive_;
  /// On the socket, while there is one.
  std::optional<devices::Watch> watch_;
  std::unique_ptr<Machine> machine_;
  /// Until the first Connect.
  std::optional<Prefetcher> prefetcher_;
  /// Of a VM that was restored paused, until it first runs.
  std::optional<x86::KvmState> restored_state_;
};

}  // namespace mayfly::vmm
