#include "rootfs/guest/cancellations.h"

#include <sys/eventfd.h>

#include <chrono>

#include "base/error.h"

namespace mayfly::rootfs {
namespace {

constexpr std::size_t kMaxUnmatched = 1024;
constexpr std::chrono::seconds kPatience(5);

}  // namespace

Cancellations::Ticket::Ticket(Cancellations& all, const std::string& id) : all_(all) {
  const std::scoped_lock lock(all_.mutex_);
  if (std::erase(all_.unmatched_, id) > 0) {
    base::fail(base::ErrorKind::kConflict, "the request was cancelled before it started");
  }
  place_ = all_.running_.emplace(id, fd());
}

Cancellations::Ticket::~Ticket() {
  const std::scoped_lock lock(all_.mutex_);
  all_.running_.erase(place_);
  all_.one_ended_.notify_all();
}

void Cancellations::cancel(const std::string& id) {
  std::unique_lock lock(mutex_);
  if (const auto found = running_.find(id); found != running_.end()) {
    ::eventfd_write(found->second, 1);
    one_ended_.wait_for(lock, kPatience, [&] { return !running_.contains(id); });
    return;
  }
  if (unmatched_.size() == kMaxUnmatched) {
    unmatched_.pop_front();
  }
  unmatched_.push_back(id);
}

}  // namespace mayfly::rootfs
