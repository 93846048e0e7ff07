#include "agent/guest/guest_call.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;
namespace guest = protocol::guest;
using Stage = ReplyChecker::Stage;

constexpr int kTimeoutExitCode = 124;
constexpr std::size_t kMaxErrorBytes = 4 * base::kKiB;

/// Artifacts extend the deadline as they arrive, by one second for 200 KB, so a guest cannot keep
/// the call open by sending slowly. The deadline is never more than `answer_limit` away.
constexpr auto kTimePerByte = 5us;
constexpr auto kTimePerFile = 20ms;

/// A slow client may still be reading output when the code's time is up. No more than this can have
/// been in buffers on the way, so a guest that sends more has not stopped the code.
constexpr std::size_t kMaxLateBytes = 4 * base::kMiB;

std::size_t output_size(const guest::Message& message) {
  const auto* out = std::get_if<guest::Stdout>(&message);
  const auto* err = std::get_if<guest::Stderr>(&message);
  return 1 + (out ? out->bytes.size() : 0) + (err ? err->bytes.size() : 0);
}

bool has_terminal(const Job& job) {
  const auto* exec = job.opening.empty() ? nullptr : std::get_if<guest::Exec>(&job.opening.back());
  return exec != nullptr && exec->terminal;
}

}  // namespace

Task<std::optional<std::string>> GuestCall::run() {
  const Clock::duration held_before = limits_.time_held();
  co_await first_of(first_of(send(), receive()), deadline_.passed());

  if (closed_) {
    co_return "closed its connection before the call had ended";
  }
  if (checker_.stage() == Stage::kRunning) {
    code_ended_at_ = Clock::now();
    outcome_.exit_code = kTimeoutExitCode;
    outcome_.timed_out = true;
    co_await tell_user(
        job_.wants_artifacts
            ? "mayfly: the guest did not stop the code in time, so its files are lost\n"
            : "mayfly: the guest did not stop the code in time\n");
  } else if (!is_over()) {
    co_return checker_.stage() == Stage::kStarting ? "did not answer"
                                                   : "stopped answering while it sent its files";
  }
  const auto held = std::chrono::round<std::chrono::seconds>(limits_.time_held() - held_before);
  if (outcome_.timed_out && held > 0s) {
    co_await tell_user(
        fmt::format("mayfly: the host was short of memory, and kept the guest waiting for {} s\n",
                    held.count()));
  }
  if (outcome_.timed_out) {
    co_await tell_user(
        fmt::format("mayfly: out of time: the code was stopped at its timeout of {} s\n",
                    std::chrono::duration<double>(job_.timeout).count()));
  }
  if (!checker_.omissions().empty()) {
    outcome_.truncated = true;
    co_await tell_user(checker_.omissions());
  }
  co_return std::nullopt;
}

bool GuestCall::is_over() const {
  return checker_.stage() == Stage::kFinished ||
         (checker_.stage() == Stage::kArtifacts && !job_.wants_artifacts);
}

/// If the guest stops reading, receive() finds out why. So this task never ends the call.
Task<> GuestCall::send() {
  bool open = true;
  while (open) {
    const auto part = co_await input_.next_file_part();
    if (!part) {
      break;
    }
    channel_.queue(*part);
    if (channel_.queued_bytes() >= protocol::kChunkSize) {
      deadline_.set(limits_.answer_limit);
      open = co_await channel_.flush();
      if (open) {
        // A slow client is not the guest's fault.
        deadline_.clear();
      }
    }
  }

  for (const guest::Message& message : job_.opening) {
    channel_.queue(message);
  }
  deadline_.set(limits_.answer_limit + channel_.queued_bytes() * kTimePerByte);
  open = co_await channel_.flush();

  for (bool more = true; open && more;) {
    const guest::Message message = co_await input_.next_input();
    more = !std::holds_alternative<guest::StdinEnd>(message);
    channel_.queue(message);
    open = co_await channel_.flush();
  }
  co_await until_cancelled();
}

Task<> GuestCall::receive() {
  while (!is_over() && late_bytes_ <= kMaxLateBytes) {
    auto message = co_await channel_.receive();
    if (!message) {
      closed_ = true;
      break;
    }
    if (checker_.accept(*message)) {
      co_await deliver(*std::move(message));
    } else if (std::holds_alternative<guest::Started>(*message)) {
      deadline_.set(job_.timeout == 0s ? Clock::duration::max() : job_.timeout + limits_.grace);
      code_due_at_ = limits_.now() + deadline_.left();
    } else if (const auto* exit = std::get_if<guest::Exit>(&*message)) {
      code_ended_at_ = Clock::now();
      outcome_.exit_code = exit->timed_out ? kTimeoutExitCode : exit->code;
      outcome_.timed_out = exit->timed_out;
      outcome_.truncated = exit->has_unfinished_files && job_.wants_artifacts;
      outcome_.error = exit->error.substr(0, kMaxErrorBytes);
      deadline_.set(limits_.answer_limit);
    }
  }
}

Task<> GuestCall::deliver(guest::Message message) {
  Clock::duration left = deadline_.left();
  if (const auto* err = std::get_if<guest::Stderr>(&message);
      err != nullptr && !err->bytes.empty()) {
    is_mid_line_ = !err->bytes.ends_with('\n');
  }
  if (const auto* data = std::get_if<guest::Data>(&message)) {
    left =
        std::min<Clock::duration>(left + data->bytes.size() * kTimePerByte, limits_.answer_limit);
  } else if (std::holds_alternative<guest::File>(message)) {
    left = std::min<Clock::duration>(left + kTimePerFile, limits_.answer_limit);
  } else if (limits_.now() > code_due_at_) {
    late_bytes_ += output_size(message);
  }
  // The time that the client takes is not held against the guest.
  deadline_.clear();
  co_await output_(as_event(std::move(message)));
  deadline_.set(left);
}

Task<> GuestCall::tell_user(std::string lines) {
  // A terminal has one stream, and its client may be in raw mode.
  if (has_terminal(job_)) {
    lines.insert(lines.size() - 1, "\r");
    return output_(guest::Stdout{"\r\n" + lines});
  }
  return output_(guest::Stderr{(std::exchange(is_mid_line_, false) ? "\n" : "") + lines});
}

}  // namespace mayfly::agent
