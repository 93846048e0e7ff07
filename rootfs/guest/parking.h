// Keeps a server that waits for its first request, with its streams open, through a snapshot.
#pragma once

#include <memory>
#include <mutex>

#include "rootfs/guest/relay.h"

namespace mayfly::rootfs {

/// Has Node and Python load what replaces their random state once they are unparked.
void add_reseeders(std::map<std::string, std::string>& env);

/// Relays the server's output until it reads from its stdin, and then returns nothing.
std::optional<Relay::Stop> run_until_reading(Relay& relay, Process& server,
                                             CodeClock::Time deadline, int cancelled);

class ParkingSpace {
 public:
  void park(std::unique_ptr<Process> server);

  /// Throws kConflict if there is none.
  std::unique_ptr<Process> unpark();

 private:
  std::mutex mutex_;
  std::unique_ptr<Process> server_;
};

}  // namespace mayfly::rootfs
