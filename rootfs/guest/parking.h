// Keeps a server that waits for its first request, with its streams open, through a snapshot.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "rootfs/guest/relay.h"

namespace mayfly::rootfs {

/// Relays the server's output until it reads from its stdin, and then returns nothing.
std::optional<Relay::Stop> run_until_reading(Relay& relay, Process& server,
                                             CodeClock::Time deadline, int cancelled);

class ParkingSpace {
 public:
  /// Comes before the server is started with `env`, to see whether it draws random numbers.
  void expect_server(std::map<std::string, std::string>& env);

  /// Returns the answer that protocol/parking.h describes.
  protocol::guest::Result park(std::unique_ptr<Process> server);

  /// For just before a save. A server may draw after it was parked, and is then ended.
  void drop_unless_forkable();

  /// Null if the server was dropped, and has to be started anew. Throws kConflict if there is none.
  std::unique_ptr<Process> unpark();

 private:
  /// The caller holds the lock.
  std::optional<std::string> why_not_forkable();

  std::mutex mutex_;
  std::unique_ptr<Process> server_;
  bool was_dropped_ = false;
  /// Becomes readable when /dev/random or /dev/urandom is opened.
  base::Fd device_watch_;
};

}  // namespace mayfly::rootfs
