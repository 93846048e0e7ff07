#include "agent/async/stop_signals.h"

#include <csignal>

namespace mayfly::agent {

StopSignals::StopSignals() {
  signals_.add(SIGINT);
  signals_.add(SIGTERM);
  struct sigaction inherited{};
  ::sigaction(SIGHUP, nullptr, &inherited);
  if (inherited.sa_handler != SIG_IGN) {
    signals_.add(SIGHUP);
  }
  await_next();
}

void StopSignals::await_next() {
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

Task<> StopSignals::until_asked() { return asked_.passed(); }

Task<> StopSignals::until_insisted() { return insisted_.passed(); }

}  // namespace mayfly::agent
