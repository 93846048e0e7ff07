#include "rootfs/guest/parking.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <tuple>
#include <utility>

#include "base/error.h"
#include "protocol/parking.h"
#include "rootfs/guest/reseeding.h"

namespace mayfly::rootfs {
namespace {

constexpr std::chrono::milliseconds kReadCheckInterval{25};

/// What a process has drawn may be a pool of ids or a key, and no reseeder can find those.
std::optional<std::string> why_not_fresh(const Reseeding& process) {
  if (!process.has_reseeder()) {
    return "is not a Node or Python that can be reseeded";
  }
  if (process.has_other_node_addon()) {
    return "has loaded a native addon, which cannot be reseeded";
  }
  if (!process.wait()) {
    return "did not reseed when it was asked to";
  }
  if (process.has_drawn()) {
    return "drew random numbers as it started";
  }
  return std::nullopt;
}

}  // namespace

std::optional<Relay::Stop> run_until_reading(Relay& relay, Process& server,
                                             CodeClock::Time deadline, int cancelled) {
  // A request would bind the server to one revision of its protocol. A space only leads the first.
  std::ignore = ::write(server.streams().input.get(), " ", 1);
  while (true) {
    const auto stop =
        relay.run_until(std::min(deadline, CodeClock::after(kReadCheckInterval)), cancelled);
    if (stop != Relay::Stop::kTimedOut || CodeClock::now() >= deadline) {
      return stop;
    }
    if (server.streams().input && bytes_waiting_in(server.streams().input) == 0) {
      return std::nullopt;
    }
  }
}

void ParkingSpace::expect_server(std::map<std::string, std::string>& env) {
  env["MAYFLY_PARKED"] = "1";
  const std::scoped_lock lock(mutex_);
  device_watch_ = base::Fd(base::check(::inotify_init1(IN_CLOEXEC), "cannot watch files"));
  for (const char* device : {"/dev/random", "/dev/urandom"}) {
    base::check(::inotify_add_watch(device_watch_.get(), device, IN_OPEN | IN_ONESHOT),
                "cannot watch {}", device);
  }
}

protocol::guest::Result ParkingSpace::park(std::unique_ptr<Process> server) {
  const std::scoped_lock lock(mutex_);
  server_ = std::move(server);
  const std::optional<std::string> reason = why_not_forkable();
  protocol::guest::Result answer;
  answer.formats[reason ? protocol::guest::kNotForkable : protocol::guest::kForkable] =
      reason.value_or("");
  return answer;
}

void ParkingSpace::drop_unless_forkable() {
  const std::scoped_lock lock(mutex_);
  if (server_ && why_not_forkable()) {
    server_->kill();
    server_.reset();
    was_dropped_ = true;
  }
}

std::unique_ptr<Process> ParkingSpace::unpark() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(was_dropped_, false) && !server_) {
    base::fail(base::ErrorKind::kConflict, "no server is waiting in this sandbox");
  }
  return std::move(server_);
}

std::optional<std::string> ParkingSpace::why_not_forkable() {
  if (bytes_waiting_in(device_watch_) > 0) {
    return "it read from /dev/urandom as it started";
  }
  // Each is taken through a fork's reseeding, which also shows that it responds.
  for (const pid_t id : processes_in(server_->cgroup().folder())) {
    const Reseeding process(id);
    if (const auto reason = why_not_fresh(process)) {
      return fmt::format("{} {}", process.name(), *reason);
    }
  }
  return std::nullopt;
}

}  // namespace mayfly::rootfs
