#include "rootfs/guest/relay.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "rootfs/guest/chunk.h"
#include "rootfs/guest/interpreter.h"
#include "rootfs/guest/terminal.h"

namespace mayfly::rootfs {
namespace {

namespace wire = protocol::guest;
using namespace std::chrono_literals;

/// On a terminal the end of the file is a key, which ends one read and is lost if the mode changes
/// first. So it is typed again and again.
constexpr auto kEndOfFileInterval = 250ms;

/// More than a terminal holds. It does not say how much it does.
constexpr std::size_t kTerminalCapacity = 128 * base::kKiB;

/// An interrupted cell must not be killed for waiting on a slow client with its traceback.
constexpr std::size_t kRoomForLastWords = base::kMiB;

pollfd wanting(short events, int fd, bool wanted = true) {
  return {.fd = wanted ? fd : -1, .events = events};
}

/// Returns whether all has gone.
bool write_some(const base::Fd& stream, std::string& unwritten) {
  if (!unwritten.empty()) {
    const ssize_t count = ::write(stream.get(), unwritten.data(), unwritten.size());
    if (count >= 0 || errno != EAGAIN) {
      // Any other error means that nobody is left to read it.
      unwritten.erase(0, count < 0 ? std::string::npos : count);
    }
  }
  return unwritten.empty();
}

/// Well within the time that the agent allows for reporting a timeout.
constexpr std::chrono::seconds kPatienceWithHost{2};

}  // namespace

Relay::Stop Relay::run_until(CodeClock::Time deadline, int cancelled) {
  is_cancelled_ = false;
  carry_input();
  // If we wake late, the host may have held us, and its word of that is still on the way. So we
  // wait as long again before we believe the clock.
  std::optional<CodeClock::Time> last_moment;
  while (!exit_ && !is_cancelled_) {
    const CodeClock::Time now = CodeClock::now();
    if (now < deadline) {
      last_moment.reset();
    } else if (!last_moment) {
      last_moment = now + std::min<CodeClock::Time::duration>(now - deadline, kPatienceWithHost);
    } else if (now >= *last_moment) {
      break;
    }
    wait_and_carry(last_moment.value_or(deadline), cancelled);
  }
  return is_cancelled_ ? Stop::kCancelled : exit_ ? Stop::kEnded : Stop::kTimedOut;
}

void Relay::interrupt(std::chrono::milliseconds patience) {
  max_queued_ = agent_.queued() + kRoomForLastWords;
  // Until then the interpreter would take the signal for a late one, meant for the cell before.
  const CodeClock::Time limit = CodeClock::after(patience);
  while (!exit_ && !cell_has_begun_ && CodeClock::now() < limit) {
    wait_and_carry(limit);
  }
  if (!exit_ && cell_has_begun_) {
    process_.signal(SIGINT);
    run_until(CodeClock::after(patience));
  }
}

void Relay::wait_for_children() {
  const CodeClock::Time limit = CodeClock::after(kPatienceWithChildren);
  while ((streams_.output || streams_.errors) && CodeClock::now() < limit) {
    wait_and_carry(limit);
  }
}

void Relay::carry_what_is_left() {
  const auto drain = [this](const base::Fd& stream, std::size_t (Relay::*carry)()) {
    std::size_t left = process_.has_terminal() ? kTerminalCapacity : bytes_waiting_in(stream);
    for (std::size_t carried = 1; left > 0 && carried > 0 && stream;) {
      carried = (this->*carry)();
      left -= std::min(left, carried);
    }
  };
  drain(streams_.output, &Relay::carry_output);
  drain(streams_.errors, &Relay::carry_errors);
  drain(streams_.channel, &Relay::carry_reports);
}

void Relay::remark(std::string_view sentence) {
  const char* end = process_.has_terminal() ? "\r\n" : "\n";
  std::string line =
      fmt::format("{}mayfly: {}{}", std::exchange(is_mid_line_, false) ? end : "", sentence, end);
  if (process_.has_terminal()) {
    agent_.send(wire::Stdout{std::move(line)});
  } else {
    agent_.send(wire::Stderr{std::move(line)});
  }
}

void Relay::remark_on_limits() {
  for (const std::string& limit : process_.cgroup().limits_met()) {
    remark(limit);
  }
}

void Relay::wait_and_carry(CodeClock::Time deadline, int cancelled) {
  // Once the code has ended, what is queued can leave together with Exit and Done.
  const auto must_write = [this] { return agent_.queued() >= (exit_ ? max_queued_ : 1); };
  if (must_write()) {
    agent_.flush_without_waiting();
  }
  const bool can_read = unwritten_input_.empty();
  const bool has_room = agent_.queued() < max_queued_;
  std::array polled = {
      wanting(POLLRDHUP | (can_read ? POLLIN : 0) | (must_write() ? POLLOUT : 0), agent_.fd()),
      wanting(POLLOUT, streams_.input.get(), !can_read),
      wanting(POLLOUT, streams_.channel.get(), !unwritten_frame_.empty()),
      wanting(POLLIN, streams_.output.get(), has_room),
      wanting(POLLIN, streams_.errors.get(), has_room),
      wanting(POLLIN, streams_.channel.get(), has_room),
      wanting(POLLIN, process_.ended().get(), !exit_),
      wanting(POLLIN, cancelled),
  };
  poll_until(std::min(deadline, next_end_of_file_.value_or(deadline)), polled);

  const auto& [agent, input, frame, output, errors, reports, ended, cancel] = polled;
  if ((agent.revents & (POLLRDHUP | POLLHUP | POLLERR)) != 0) {
    agent_.notice_hang_up();
  } else if ((agent.revents & POLLIN) != 0) {
    agent_.read_more();
  }
  // A terminal that nobody holds takes no more, and yet does not refuse it.
  if ((input.revents & POLLHUP) != 0) {
    unwritten_input_.clear();
  }
  carry_input();
  if (output.revents != 0) {
    carry_output();
  }
  if (errors.revents != 0) {
    carry_errors();
  }
  if (reports.revents != 0) {
    carry_reports();
  }
  if (ended.revents != 0 && !exit_) {
    exit_ = wire::Exit{.code = process_.exit_code().value()};
  }
  is_cancelled_ = cancel.revents != 0;
}

void Relay::carry_input() {
  write_some(streams_.channel, unwritten_frame_);
  while (write_some(streams_.input, unwritten_input_)) {
    std::optional<wire::Message> message = agent_.next();
    if (!message) {
      // A terminal is left as a person who walks away leaves it.
      if (agent_.fd() < 0 && !process_.has_terminal()) {
        end_input();
      }
      break;
    }
    if (auto* input = std::get_if<wire::Stdin>(&*message)) {
      unwritten_input_ = std::move(input->bytes);
    } else if (const auto* size = std::get_if<wire::Resize>(&*message)) {
      resize_terminal(streams_.input, *size);
    } else {
      expect<wire::StdinEnd>(*std::move(message));
      end_input();
    }
  }
  if (next_end_of_file_ && CodeClock::now() >= *next_end_of_file_) {
    type_end_of_file(streams_.input);
    next_end_of_file_ = CodeClock::after(kEndOfFileInterval);
  }
}

void Relay::end_input() {
  if (process_.has_terminal()) {
    next_end_of_file_ = CodeClock::now();
  } else {
    streams_.input = {};
  }
}

std::size_t Relay::carry_output() {
  const std::string_view bytes = read_or_close(streams_.output);
  if (!bytes.empty()) {
    agent_.send(wire::Stdout{std::string(bytes)});
    if (process_.has_terminal()) {
      is_mid_line_ = !bytes.ends_with('\n');
    }
  }
  return bytes.size();
}

std::size_t Relay::carry_errors() {
  const std::string_view bytes = read_or_close(streams_.errors);
  if (!bytes.empty()) {
    agent_.send(wire::Stderr{std::string(bytes)});
    is_mid_line_ = !bytes.ends_with('\n');
  }
  return bytes.size();
}

std::size_t Relay::carry_reports() {
  try {
    const std::string_view bytes = read_or_close(streams_.channel);
    process_.reports().feed(bytes);
    while (const std::optional<protocol::Frame> frame = process_.reports().next()) {
      const auto type = static_cast<ChannelFrame>(frame->type);
      if (type == ChannelFrame::kReady) {
        cell_has_begun_ = true;
      } else if (type == ChannelFrame::kResult) {
        agent_.send(decode_result(frame->payload));
      } else if (type == ChannelFrame::kExit && !frame->payload.empty()) {
        exit_ = decode_exit(frame->payload);
        exit_was_reported_ = true;
      }
    }
    return bytes.size();
  } catch (const base::Error& error) {
    // The code can write to the channel too. That costs it its results, or its session.
    remark(fmt::format("results were lost: {}", error.what()));
    streams_.channel = {};
    return 0;
  }
}

std::size_t bytes_waiting_in(const base::Fd& pipe) {
  int count = 0;
  return pipe && ::ioctl(pipe.get(), FIONREAD, &count) == 0 ? count : 0;
}

CodeClock::Time deadline_for(std::chrono::milliseconds timeout) {
  return CodeClock::after(timeout == 0ms ? std::chrono::milliseconds::max() : timeout);
}

}  // namespace mayfly::rootfs
