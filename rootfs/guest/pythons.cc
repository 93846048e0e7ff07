#include "rootfs/guest/pythons.h"

#include <algorithm>
#include <array>

#include "base/file.h"
#include "rootfs/guest/chunk.h"
#include "rootfs/guest/code_clock.h"
#include "rootfs/guest/interpreter.h"
#include "rootfs/guest/reseeders.h"

namespace mayfly::rootfs {
namespace {

using namespace std::chrono_literals;
using base::ErrorKind;

constexpr std::size_t kMaxComplaintSize = 4 * base::kKiB;

/// Less than the agent has with us.
constexpr auto kPatienceWithSession = 45s;

/// Nothing once the interpreter is ready. If it never is, the end of its stderr.
std::optional<std::string> wait_until_ready(Process& python, CodeClock::Time deadline) {
  Process::Streams& streams = python.streams();
  std::string complaint;
  while ((streams.channel || streams.errors) && CodeClock::now() < deadline) {
    std::array<pollfd, 3> polled = {{{.fd = streams.output.get(), .events = POLLIN},
                                     {.fd = streams.errors.get(), .events = POLLIN},
                                     {.fd = streams.channel.get(), .events = POLLIN}}};
    poll_until(deadline, polled);
    if (polled[0].revents != 0) {
      read_or_close(streams.output);
    } else if (polled[1].revents != 0) {
      complaint += read_or_close(streams.errors);
      complaint.erase(0, complaint.size() - std::min(complaint.size(), kMaxComplaintSize));
    } else if (polled[2].revents != 0 && !read_or_close(streams.channel).empty()) {
      // The only thing that it sends unasked is kReady.
      return std::nullopt;
    }
  }
  return complaint;
}

}  // namespace

void Pythons::warm_up(const std::vector<std::string>& preload, bool must) {
  if (!find_program("python3")) {
    if (must && !preload.empty()) {
      base::fail(ErrorKind::kInvalid, "cannot preload modules: this template has no python3");
    }
    return;
  }
  const auto complaint = start_warm(preload);
  if (complaint && must) {
    base::fail(ErrorKind::kGuestFailed, "the warm interpreter did not start:\n{}", *complaint);
  }
  is_plain_ = complaint && start_warm({});
}

std::optional<std::string> Pythons::start_warm(const std::vector<std::string>& preload) {
  auto python = std::make_unique<Process>(warm_interpreter(preload), system_);
  auto complaint = wait_until_ready(*python, CodeClock::Time::max());
  if (!complaint) {
    const std::scoped_lock lock(mutex_);
    warm_ = std::move(python);
  }
  return complaint;
}

std::unique_ptr<Process> Pythons::start(const Command& python, bool disk_may_have_changed) {
  std::unique_ptr<Process> warm = take_warm();
  if (!warm || warm->exit_code()) {
    return std::make_unique<Process>(is_plain_ ? python : new_interpreter(python), system_);
  }
  base::write_all(warm->streams().channel.get(), job_for(python, disk_may_have_changed),
                  "to the warm interpreter");
  return warm;
}

std::unique_ptr<Process> Pythons::start_session(std::map<std::string, std::string> env) {
  if (is_plain_) {
    base::fail(ErrorKind::kInvalid, "a session needs Python 3.10 or later in the template");
  }
  add_reseeders(env);
  std::unique_ptr<Process> python =
      start({{"python3"}, environment_with(system_.confinement.with_user(env))}, true);
  python->streams().input = {};
  if (const auto complaint = wait_until_ready(*python, CodeClock::after(kPatienceWithSession))) {
    base::fail(ErrorKind::kInvalid, "the session's interpreter did not start:\n{}", *complaint);
  }
  return python;
}

pid_t Pythons::waiting() {
  const std::scoped_lock lock(mutex_);
  return warm_ ? warm_->id() : 0;
}

std::unique_ptr<Process> Pythons::take_warm() {
  const std::scoped_lock lock(mutex_);
  // It can write anywhere.
  return system_.confinement.in_force() ? nullptr : std::move(warm_);
}

}  // namespace mayfly::rootfs
