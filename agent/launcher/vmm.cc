#include "agent/launcher/vmm.h"

#include <poll.h>
#include <sys/resource.h>

#include "base/text.h"
#include "protocol/guest.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace control = protocol::control;

constexpr std::size_t kConsoleTailBytes = 16 * base::kKiB;
constexpr std::size_t kConsoleLines = 12;
constexpr std::size_t kMaxMessageBytes = 2000;

/// A panic states its cause first, and then scrolls it away with a dump of the stack.
std::string excerpt_of(std::string_view console) {
  const std::string_view tail = base::last_lines(console, kConsoleLines);
  const std::size_t panic = console.rfind("Kernel panic");
  if (panic == std::string_view::npos || tail.contains("Kernel panic")) {
    return base::printable(tail, kMaxMessageBytes);
  }
  const std::string_view cause = console.substr(panic, console.find('\n', panic) - panic);
  return fmt::format("{}\n...\n{}", base::printable(cause),
                     base::printable(tail, kMaxMessageBytes));
}

bool has_hung_up(const base::Fd& socket) {
  pollfd state{.fd = socket.get()};
  return ::poll(&state, 1, 0) > 0;
}

}  // namespace

struct Vmm::Ends {
  std::pair<base::Fd, base::Fd> control = base::make_socket_pair(SOCK_SEQPACKET);
  base::Pipe console = base::make_pipe();
};

Vmm::Vmm(const VmmProgram& program, std::unique_ptr<Cgroup> cgroup)
    : Vmm(program, std::move(cgroup), Ends()) {}

Vmm::Vmm(const VmmProgram& program, std::unique_ptr<Cgroup> cgroup, Ends ends)
    : cgroup_(std::move(cgroup)),
      control_(std::move(ends.control.first)),
      console_(std::move(ends.console.reader)),
      process_(program.command(ends.control.second, ends.console.writer,
                               cgroup_ ? cgroup_->open().get() : -1)) {
  base::set_nonblocking(control_);
}

void Vmm::assign(std::uint32_t vcpus, std::uint64_t memory_bytes, Clock::time_point started_at) {
  started_at_ = started_at;
  if (cgroup_) {
    cgroup_->fit(vcpus, memory_bytes);
  }
}

bool Vmm::has_ended() const { return has_hung_up(control_); }

void Vmm::send(const control::Request& request) {
  try {
    control::send(control_, request);
  } catch (const base::Error&) {
    // supervise() will say why the VMM has gone, which is more use than "broken pipe".
    if (!has_hung_up(control_)) {
      throw;
    }
  }
  unanswered_ += std::holds_alternative<control::Connect>(request) ? 0 : 1;
}

Stream Vmm::connect() {
  auto [ours, theirs] = base::make_socket_pair();
  send(control::Connect{.port = protocol::guest::kPort, .stream = std::move(theirs)});
  return Stream(std::move(ours));
}

Task<> Vmm::supervise(Task<> work) {
  return first_of(std::move(work), both(read_replies(), read_console()));
}

Task<control::Done> Vmm::done() {
  while (answers_.empty()) {
    co_await changed_.wait();
  }
  control::Done answer = std::move(answers_.front());
  answers_.pop_front();
  co_return answer;
}

void Vmm::fail(std::string_view what) const {
  const std::string excerpt = excerpt_of(console_tail_);
  base::fail(base::ErrorKind::kGuestFailed, "the guest {}{}{}", what,
             excerpt.empty() ? "" : ". The last lines of its console:\n", excerpt);
}

Task<> Vmm::kill() {
  // Tearing a VM down is work that no caller is waiting for.
  ::setpriority(PRIO_PGRP, process_.id(), PRIO_MAX);
  if (cgroup_) {
    cgroup_->set_yielding(true);
  }
  process_.signal(SIGKILL);
  co_await exit_status(process_);
}

Task<> Vmm::read_replies() {
  std::optional<control::Reply> reply;
  while (true) {
    co_await until_readable(control_);
    reply = control::receive_reply(control_);
    if (!reply || !std::holds_alternative<control::Done>(*reply) || unanswered_ == 0) {
      break;
    }
    --unanswered_;
    answers_.push_back(std::get<control::Done>(*std::move(reply)));
    changed_.notify();
  }

  if (const auto* failure = reply ? std::get_if<control::Failure>(&*reply) : nullptr) {
    // A snapshot that conflicts with this CPU is as useless here as one that is damaged.
    const bool unusable =
        failure->kind == base::ErrorKind::kCorrupt || failure->kind == base::ErrorKind::kConflict;
    throw base::Error(unusable ? base::ErrorKind::kCorrupt : base::ErrorKind::kSystem,
                      base::printable(failure->message, kMaxMessageBytes));
  }
  co_await within(2s, finish_console());
  if (const auto* stopped = reply ? std::get_if<control::Stopped>(&*reply) : nullptr) {
    fail(console_tail_.contains("Kernel panic") ? "kernel panicked"
                                                : base::printable(stopped->reason));
  }
  process_.signal(SIGKILL);
  const int status = co_await exit_status(process_);
  fail(fmt::format("was lost: mayfly-vmm ended with status {}", status));
}

Task<> Vmm::read_console() {
  while (!console_ended_) {
    const std::string_view bytes = co_await console_.read();
    console_ended_ = bytes.empty();
    console_tail_ += bytes;
    if (console_tail_.size() > 2 * kConsoleTailBytes) {
      console_tail_.erase(0, console_tail_.size() - kConsoleTailBytes);
    }
  }
  changed_.notify();
}

Task<> Vmm::finish_console() {
  while (!console_ended_) {
    co_await changed_.wait();
  }
}

}  // namespace mayfly::agent
