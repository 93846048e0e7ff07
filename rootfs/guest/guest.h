// The operations that the agent can ask for, and what lasts from one to the next.
#pragma once

#include <memory>
#include <string>

#include "rootfs/guest/connection.h"
#include "rootfs/guest/process.h"

namespace mayfly::rootfs {

class Guest {
 public:
  explicit Guest(Reaper& reaper) : reaper_(reaper) {}

  /// Carries out a connection's one operation. Whatever goes wrong ends only that.
  void serve(Connection agent);

 private:
  void operate(Connection& agent);
  void prepare(Connection& agent, const protocol::guest::Prepare& prepare);
  void run(Connection& agent, Connection::Message first);
  std::unique_ptr<Process> start(protocol::guest::Language language, const Command& command);

  Reaper& reaper_;
  base::Fd generator_ = base::open_file("/dev/urandom");

  // Made before the snapshot, so that no call waits for them. Each serves once.
  std::unique_ptr<Process> warm_interpreter_;
  std::unique_ptr<Cgroup> spare_cgroup_;
};

}  // namespace mayfly::rootfs
