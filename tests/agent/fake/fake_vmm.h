// A stand-in for mayfly-vmm that runs on the event loop and speaks protocol/control.h. Its saves
// are real states and layers, which the agent can verify, merge and upload.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "agent/async/task_group.h"
#include "protocol/control.h"
#include "snapshot/layer.h"
#include "tests/agent/fake/fake_guest.h"

namespace mayfly::agent {

class FakeVmm;

/// What all VMMs of one host do. A test can change it at any time.
struct FakeBehaviour {
  FakeProgram program = fake_shell;
  /// Sees each request before it is served. What it throws is sent as the Failure.
  std::function<void(FakeVmm&, const protocol::control::Request&)> on_request;
  /// As `mayfly-vmm --cpu-features` prints them.
  std::string cpu_features = "sse2";
};

class FakeVmm {
 public:
  FakeVmm(pid_t id, const FakeBehaviour& behaviour, base::Fd control, base::Fd console);

  /// Ends once the VMM has closed all its files.
  Task<> live();
  Task<> until_gone();

  pid_t id() const { return id_; }
  bool is_alive() const { return is_alive_; }
  /// Zero while it is blank.
  std::uint64_t memory_bytes() const { return memory_bytes_; }
  std::uint64_t saves() const { return saves_; }
  std::uint64_t spills() const { return spills_; }
  /// How many times it has lost an agent.
  int disconnections() const { return disconnections_; }

  /// As /proc/PID/pagemap would be, with RAM at address zero. The guest has written its first page,
  /// and has read the next two.
  base::Fd page_map() const;

  /// Ends it as SIGKILL would.
  void crash();
  /// Prints a kernel's panic, reports that the guest has stopped, and ends.
  void panic();
  /// Acts as if its agent had died.
  void disconnect();
  void print_on_console(std::string_view text);
  /// For the replies that it sends unasked, such as DiskFull.
  void send(const protocol::control::Reply& reply);

  FakeGuest guest;
  /// It then answers no request.
  bool hangs = false;
  /// Its counters then show work at every measurement.
  bool is_busy = false;
  /// The memory that its guest has written. A Spill moves it from the first to the second.
  std::uint64_t private_bytes = 0;
  std::uint64_t spilled_bytes = 0;
  /// What the host sees of its process, and does to it.
  std::chrono::nanoseconds cpu_time{};
  int measurements = 0;
  unsigned weight = 100;

 private:
  Task<> serve_agents();
  Task<> serve_agent();
  Task<bool> wait_for_next_agent();
  Task<> until_killed();
  void handle(protocol::control::Request request);
  protocol::control::Done carry_out(protocol::control::Request& request);
  void load_drive(protocol::control::Drive& drive);
  void restore(protocol::control::Restore& request);
  void save(protocol::control::Save& request);

  const pid_t id_;
  const FakeBehaviour& behaviour_;
  base::Fd control_;
  base::Fd console_;
  base::Fd private_layer_;
  std::optional<protocol::control::Outlive> outlive_;
  TaskGroup connections_;
  Signal changed_;
  bool is_alive_ = true;
  bool is_gone_ = false;
  int disconnections_ = 0;

  std::uint64_t memory_bytes_ = 0;
  std::uint64_t disk_bytes_ = 0;
  std::uint64_t saves_ = 0;
  std::uint64_t spills_ = 0;
  std::uint64_t bytes_written_ = 0;
  snapshot::LayerId newest_memory_layer_{};
  snapshot::LayerId newest_disk_layer_{};
};

}  // namespace mayfly::agent
