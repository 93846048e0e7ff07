// The signals that ask a server to stop.
#pragma once

#include <boost/asio/signal_set.hpp>

#include "agent/async/task.h"

namespace mayfly::agent {

/// Catches SIGINT, SIGTERM and SIGHUP for as long as it exists. SIGHUP stays ignored under nohup.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;

  /// Ends once any of them has come.
  Task<> until_asked();

  /// Ends at the second SIGINT or SIGTERM. A SIGHUP does not count: closing a terminal sends two,
  /// and logging out sends one along with a SIGTERM.
  Task<> until_insisted();

 private:
  void await_next();

  asio::signal_set signals_{loop()};
  int requests_ = 0;
  // Asio 1.81 cannot cancel one wait on a signal_set, so tasks wait on timers instead.
  Deadline asked_;
  Deadline insisted_;
  /// A handler that is still queued learns from this that the object has been destroyed.
  std::shared_ptr<StopSignals*> self_ = std::make_shared<StopSignals*>(this);
};

}  // namespace mayfly::agent
