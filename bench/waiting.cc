#include "bench/waiting.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::bench {
namespace {

using namespace std::chrono_literals;

std::atomic<bool> interrupted = false;
/// Wakes every thread, and not only the one that took the signal.
int interruption = -1;

/// Returns the events of `first`, or -1 if the time ran out.
int poll_both(int first, int second, Clock::duration limit) {
  std::array<pollfd, 3> states = {{{first, POLLIN}, {second, POLLIN}, {interruption, POLLIN}}};
  const timespec time{.tv_sec = limit / 1s, .tv_nsec = limit % 1s / 1ns};
  const int ready = base::retry_interrupted(
      [&] { return ::ppoll(states.data(), states.size(), &time, nullptr); });
  if (interrupted) {
    base::fail(base::ErrorKind::kSystem, "interrupted");
  }
  return ready > 0 ? states[0].revents : -1;
}

/// Of all CPUs together, in hundredths of a second.
std::uint64_t busy_ticks() {
  std::ifstream file("/proc/stat");
  std::string label;
  std::uint64_t user = 0;
  std::uint64_t nice = 0;
  std::uint64_t system = 0;
  file >> label >> user >> nice >> system;
  return user + nice + system;
}

}  // namespace

double milliseconds(Clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

void catch_interruptions() {
  interruption = base::make_event().release();
  std::signal(SIGPIPE, SIG_IGN);
  for (const int number : {SIGINT, SIGTERM}) {
    std::signal(number, [](int) {
      interrupted = true;
      ::eventfd_write(interruption, 1);
    });
  }
}

bool await_readable(const base::Fd& fd, const base::Fd& other, std::chrono::milliseconds limit) {
  const int events = poll_both(fd.get(), other.get(), limit);
  if (events < 0) {
    base::fail(base::ErrorKind::kGuestFailed, "no answer came in {} s", limit / 1s);
  }
  return events != 0;
}

void pause_until(Clock::time_point time) {
  poll_both(-1, -1, std::max(time - Clock::now(), Clock::duration()));
}

double busy_percent(Clock::duration window) {
  const std::uint64_t before = busy_ticks();
  pause_until(Clock::now() + window);
  return 1000 * static_cast<double>(busy_ticks() - before) / milliseconds(window);
}

Clock::time_point await_quiet() {
  constexpr double kMostPercent = 15;
  const auto give_up = Clock::now() + 5s;
  while (true) {
    const auto since = Clock::now();
    if (busy_percent(150ms) <= kMostPercent || since > give_up) {
      return since;
    }
  }
}

void Wire::write(std::string_view bytes) const { base::write_all(fd_.get(), bytes, "a socket"); }

std::string Wire::read() {
  if (!unread_.empty()) {
    return std::exchange(unread_, {});
  }
  await_readable(fd_);
  std::array<char, 64 * base::kKiB> buffer;
  const ssize_t count = ::read(fd_.get(), buffer.data(), buffer.size());
  // A connection that is refused with our bytes unread ends in a reset.
  return {buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0))};
}

std::string Wire::read_through(std::string_view end) {
  std::string bytes;
  while (!bytes.contains(end)) {
    const std::string more = read();
    if (more.empty()) {
      base::fail(base::ErrorKind::kGuestFailed, "the other end hung up after \"{}\"",
                 base::printable(base::last_lines(bytes, 5), base::kKiB));
    }
    bytes += more;
  }
  const std::size_t size = bytes.find(end) + end.size();
  unread_ = bytes.substr(size);
  return bytes.substr(0, size);
}

void Laps::lap(std::string phase) {
  const auto began = std::exchange(last_, Clock::now());
  sample.value += sample.phases.emplace_back(std::move(phase), milliseconds(last_ - began)).second;
}

void split_phase(Sample& sample, std::string_view phase, const NamedValues& parts) {
  const auto whole = std::ranges::find(sample.phases, phase, &NamedValues::value_type::first);
  for (const auto& part : parts) {
    whole->second -= part.second;
  }
  sample.phases.insert(whole, parts.begin(), parts.end());
}

NamedValues counts_of(pid_t vmm) {
  // The fields are counted from the end of the name, which may hold spaces.
  constexpr std::size_t kMinorFaults = 7;
  constexpr std::size_t kMajorFaults = 9;
  const std::string status = base::read_file(fmt::format("/proc/{}/stat", vmm), base::kPageSize);
  std::istringstream rest(status.substr(status.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(rest), {});
  NamedValues counts = {
      {"page_faults", std::stod(fields.at(kMinorFaults)) + std::stod(fields.at(kMajorFaults))}};

  // A VM's folder is named after the thread that made it.
  std::error_code hidden;
  for (const auto& vm : std::filesystem::directory_iterator("/sys/kernel/debug/kvm", hidden)) {
    const std::string name = vm.path().filename();
    const std::string thread = fmt::format("/proc/{}/task/{}", vmm, name.substr(0, name.find('-')));
    if (double exits = 0; name.contains('-') && std::filesystem::exists(thread, hidden) &&
                          std::ifstream(vm.path() / "exits") >> exits) {
      counts.emplace_back("vm_exits", exits);
    }
  }
  return counts;
}

}  // namespace mayfly::bench
