// The signals that ask a server to stop.
#pragma once

#include <csignal>

#include <boost/asio/signal_set.hpp>

#include "agent/async/task.h"

namespace mayfly::agent {

/// Catches SIGINT, SIGTERM and SIGHUP for as long as it exists. SIGHUP stays ignored under nohup.
class StopSignals {
 public:
  StopSignals() {
    signals_.add(SIGINT);
    signals_.add(SIGTERM);
    struct sigaction inherited{};
    ::sigaction(SIGHUP, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) {
      signals_.add(SIGHUP);
    }
    await_next();
  }

  StopSignals(const StopSignals&) = delete;

  /// Ends once any of them has come.
  Task<> until_asked() { return asked_.passed(); }

  /// Ends at the second SIGINT or SIGTERM. A SIGHUP does not count: closing a terminal sends two,
  /// and logging out sends one along with a SIGTERM.
  Task<> until_insisted() { return insisted_.passed(); }

 private:
  void await_next() {
    signals_.async_wait(
        [weak = std::weak_ptr(self_)](const boost::system::error_code& error, int number) {
          const auto self = weak.lock();
          if (error || !self) {
            return;
          }
          StopSignals& signals = **self;
          signals.asked_.set({});
          if (number != SIGHUP && ++signals.requests_ > 1) {
            signals.insisted_.set({});
          }
          signals.await_next();
        });
  }

  asio::signal_set signals_{loop()};
  int requests_ = 0;
  // Asio 1.81 cannot cancel one wait on a signal_set, so tasks wait on timers instead.
  Deadline asked_;
  Deadline insisted_;
  /// A handler that is still queued learns from this that the object has been destroyed.
  std::shared_ptr<StopSignals*> self_ = std::make_shared<StopSignals*>(this);
};

}  // namespace mayfly::agent
