#include "rootfs/guest/parking.h"

#include <unistd.h>

#include <csignal>
#include <tuple>

#include "base/error.h"

namespace mayfly::rootfs {
namespace {

constexpr std::chrono::milliseconds kReadCheckInterval{25};

void put_first(std::string& list, const std::string& item, char separator) {
  list = list.empty() ? item : item + separator + list;
}

}  // namespace

void add_reseeders(std::map<std::string, std::string>& env) {
  put_first(env["NODE_OPTIONS"], fmt::format("--require={}/reseed.cjs", kReseedersFolder), ' ');
  put_first(env["PYTHONPATH"], kReseedersFolder, ':');
}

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

void ParkingSpace::park(std::unique_ptr<Process> server) {
  const std::scoped_lock lock(mutex_);
  server_ = std::move(server);
}

std::unique_ptr<Process> ParkingSpace::unpark() {
  const std::scoped_lock lock(mutex_);
  if (!server_) {
    base::fail(base::ErrorKind::kConflict, "no server is waiting in this sandbox");
  }
  // Python reseeds on this signal, and programs that do not know it ignore it.
  server_->signal(SIGURG);
  return std::move(server_);
}

}  // namespace mayfly::rootfs
