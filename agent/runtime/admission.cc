#include "agent/runtime/admission.h"

#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent {

Task<Admission::Reservation> Admission::reserve(std::uint64_t bytes, Clock::time_point asked_at) {
  if (queue_.empty() && fits(bytes)) {
    co_return reserve_now(bytes);
  }
  if (queue_.size() >= kMaxWaiting) {
    base::fail(base::ErrorKind::kBusy, "the host is full, and {} calls are waiting. Try again",
               kMaxWaiting);
  }
  const auto place = queue_.emplace(queue_.end());
  const base::ScopeExit leave([this, place] {
    queue_.erase(place);
    wake_first();
  });
  const Clock::time_point give_up = asked_at + max_wait_;
  while (place != queue_.begin() || !fits(bytes)) {
    if (Clock::now() >= give_up) {
      base::fail(base::ErrorKind::kBusy, "the host had no room for a VM for {} s. Try again",
                 max_wait_.count());
    }
    co_await within(give_up - Clock::now(), place->wait());
  }
  co_return reserve_now(bytes);
}

Admission::Reservation Admission::reserve_now(std::uint64_t bytes) {
  reserved_ += bytes;
  return {this, Release{bytes}};
}

void Admission::Release::operator()(Admission* admission) const {
  admission->reserved_ -= bytes;
  admission->wake_first();
}

/// A VM that is larger than the whole budget may still run alone.
bool Admission::fits(std::uint64_t bytes) const {
  return reserved_ == 0 || reserved_ + bytes <= budget_;
}

void Admission::wake_first() {
  if (!queue_.empty()) {
    queue_.front().notify();
  }
}

}  // namespace mayfly::agent
