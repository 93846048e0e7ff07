// The operations that the agent can ask for, and what lasts from one to the next.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "rootfs/guest/cancellations.h"
#include "rootfs/guest/connection.h"
#include "rootfs/guest/parking.h"
#include "rootfs/guest/sessions.h"

namespace mayfly::rootfs {

class Guest {
 public:
  explicit Guest(System& system) : system_(system), pythons_(system), sessions_(system, pythons_) {}

  /// Carries out a connection's one operation. Whatever goes wrong ends only that. Any number of
  /// threads may call it at once.
  void serve(Connection agent);

 private:
  Connection::Message greet(Connection& agent);
  void resume(protocol::guest::Wake wake);
  void operate(Connection& agent);
  void carry_out(Connection& agent, Connection::Message request);
  void prepare(const protocol::guest::Prepare& request);
  void confine(const protocol::guest::Confine& request);

  System& system_;
  Pythons pythons_;
  Sessions sessions_;
  Cancellations cancellations_;
  ParkingSpace parking_;
  base::Fd generator_ = base::open_file("/dev/urandom");

  /// Whether the disk is still the template's, which spares a one-shot call some checks.
  std::atomic<bool> is_pristine_ = true;

  std::mutex waking_;
  std::string sandbox_id_;
};

}  // namespace mayfly::rootfs
