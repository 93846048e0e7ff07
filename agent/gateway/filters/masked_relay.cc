#include "agent/gateway/filters/masked_relay.h"

namespace mayfly::agent::traffic {

Task<std::string_view> MaskedRelay::read(Link& server) {
  const std::optional<std::chrono::milliseconds> patience = mask_.patience();
  if (!patience) {
    co_return co_await server.read();
  }
  // Neither cancels the other, since that could lose bytes inside TLS.
  std::string_view bytes;
  is_reading_ = true;
  co_await both(read_and_tell(server, bytes), pause_after(*patience));
  co_return bytes;
}

Task<> MaskedRelay::read_and_tell(Link& server, std::string_view& bytes) {
  bytes = co_await server.read();
  is_reading_ = false;
  has_read_.notify();
}

Task<> MaskedRelay::until_read() {
  while (is_reading_) {
    co_await has_read_.wait();
  }
}

Task<> MaskedRelay::pause_after(Clock::duration patience) {
  if (is_reading_) {
    co_await within(patience, until_read());
  }
  if (is_reading_) {
    mask_.pause();
    co_await drain();
  }
}

Task<bool> MaskedRelay::write(std::string_view bytes) {
  mask_.feed(bytes);
  return drain();
}

Task<bool> MaskedRelay::end(bool is_orderly) {
  mask_.hang_up(is_orderly);
  return drain();
}

Task<bool> MaskedRelay::drain() {
  constexpr int kStepsPerTurn = 8;
  for (int steps = 1;; ++steps) {
    const std::optional<std::string> piece = mask_.next();
    if (!piece) {
      co_return true;
    }
    if (!piece->empty()) {
      const bool taken = co_await guest_.write(*piece);
      if (!taken) {
        co_return false;
      }
    } else if (steps % kStepsPerTurn == 0) {
      // A few compressed bytes can be a long job, and others share the thread.
      co_await sleep_for(Clock::duration::zero());
    }
  }
}

}  // namespace mayfly::agent::traffic
