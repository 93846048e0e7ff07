#include "agent/runtime/vmm.h"

#include <poll.h>

#include "agent/store/full_disk.h"
#include "base/text.h"
#include "protocol/guest.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace control = protocol::control;

constexpr std::size_t kMaxMessageBytes = 2000;
constexpr std::size_t kMaxUnsent = 512;

short events_of(const base::Fd& socket) {
  pollfd state{.fd = socket.get(), .events = POLLOUT};
  ::poll(&state, 1, 0);
  return state.revents;
}

bool is_answer(const control::Reply& reply) {
  return std::holds_alternative<control::Done>(reply) ||
         std::holds_alternative<control::Failure>(reply);
}

Task<> read_to_end(Console& console) {
  for (std::uint64_t position = 0; !console.is_closed();) {
    co_await console.read(position);
  }
}

}  // namespace

bool Vmm::has_ended() const { return (events_of(process_->control) & (POLLHUP | POLLERR)) != 0; }

void Vmm::charge(Admission::Reservation account) {
  account_ = std::move(account);
  account_->process = process_.get();
}

Task<> Vmm::kill() {
  if (account_) {
    account_->admission.note_ended(*account_);
  }
  co_await process_->kill();
  account_.reset();
}

bool Vmm::has_spoken() const {
  pollfd state{.fd = process_->control.get(), .events = POLLIN};
  return ::poll(&state, 1, 0) > 0;
}

void Vmm::send(control::Request request) {
  const bool is_connect = std::holds_alternative<control::Connect>(request);
  if (is_connect && unsent_.size() >= kMaxUnsent) {
    base::fail(base::ErrorKind::kBusy, "the VM has too many requests waiting. Try again");
  }
  unsent_.push_back(std::move(request));
  flush();
  unanswered_ += is_connect ? 0 : 1;
  if (!unsent_.empty()) {
    changed_.notify();
  }
}

void Vmm::flush() {
  while (!unsent_.empty() && events_of(process_->control) != 0) {
    const control::Request request = std::move(unsent_.front());
    unsent_.pop_front();
    try {
      control::send(process_->control, request);
    } catch (const base::Error&) {
      // supervise() will say why the VMM has gone, which is more use than "broken pipe".
      if (!has_ended()) {
        throw;
      }
    }
  }
}

/// This polls, because the socket is rarely full and read_replies() is its one watcher.
Task<> Vmm::keep_flushing() {
  while (true) {
    Task<> wait = unsent_.empty() ? changed_.wait() : sleep_for(5ms);
    co_await std::move(wait);
    flush();
  }
}

Stream Vmm::connect() {
  auto [ours, theirs] = base::make_socket_pair();
  send(control::Connect{.port = protocol::guest::kPort, .stream = std::move(theirs)});
  return Stream(std::move(ours));
}

Stream Vmm::connect_until_killed() {
  kept_connection_ = connect().release();
  return Stream(kept_connection_.duplicate());
}

Task<> Vmm::supervise(Task<> work) {
  return first_of(std::move(work), both(read_replies(), both(read_console(), keep_flushing())));
}

Task<control::Done> Vmm::done() {
  while (answers_.empty()) {
    co_await changed_.wait();
  }
  control::Reply answer = std::move(answers_.front());
  answers_.pop_front();
  if (const auto* failure = std::get_if<control::Failure>(&answer)) {
    // A snapshot that conflicts with this CPU is as useless here as one that is damaged.
    const bool unusable =
        failure->kind == base::ErrorKind::kCorrupt || failure->kind == base::ErrorKind::kConflict;
    throw base::Error(unusable ? base::ErrorKind::kCorrupt : base::ErrorKind::kSystem,
                      base::printable(failure->message, kMaxMessageBytes));
  }
  co_return std::get<control::Done>(std::move(answer));
}

Task<> Vmm::until_it_wants_taps() {
  while (!wants_taps_) {
    co_await changed_.wait();
  }
}

void Vmm::fail(std::string_view what) const {
  if (is_disk_full_) {
    fail_for_full_disk();
  }
  const std::string excerpt = console_->excerpt();
  base::fail(base::ErrorKind::kGuestFailed, "the guest {}{}{}", what,
             excerpt.empty() ? "" : ". The last lines of its console:\n", excerpt);
}

Task<> Vmm::read_replies() {
  std::optional<control::Reply> reply;
  while (true) {
    co_await until_readable(process_->control);
    reply = control::receive_reply(process_->control);
    if (reply && std::holds_alternative<control::WantsTaps>(*reply) && !wants_taps_) {
      wants_taps_ = true;
    } else if (reply && std::holds_alternative<control::DiskFull>(*reply)) {
      is_disk_full_ = std::get<control::DiskFull>(*reply).is_full;
    } else if (reply && is_answer(*reply) && unanswered_ > 0) {
      --unanswered_;
      answers_.push_back(*std::move(reply));
    } else {
      break;
    }
    changed_.notify();
  }

  is_disk_full_ = false;
  co_await within(2s, read_to_end(*console_));
  if (const auto* stopped = reply ? std::get_if<control::Stopped>(&*reply) : nullptr) {
    fail(console_->tail().contains("Kernel panic") ? "kernel panicked"
                                                   : base::printable(stopped->reason));
  }
  const int status = co_await process_->kill();
  fail(process_->is_adopted ? "was lost: mayfly-vmm ended"
                            : fmt::format("was lost: mayfly-vmm ended with status {}", status));
}

Task<> Vmm::read_console() {
  while (true) {
    const std::string_view bytes = co_await console_pipe_.read();
    if (bytes.empty()) {
      break;
    }
    console_->append(bytes);
  }
  console_->close();
}

}  // namespace mayfly::agent
