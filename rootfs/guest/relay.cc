#include "rootfs/guest/relay.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "rootfs/guest/chunk.h"
#include "rootfs/guest/interpreter.h"

namespace mayfly::rootfs {
namespace {

namespace wire = protocol::guest;
using namespace std::chrono_literals;

constexpr std::uint8_t kTimedOut = 124;

/// How long to wait for a pipe that a child still holds. It may be `tee`, about to write the last
/// lines, or a server that will never close it.
constexpr auto kPatienceWithChildren = 100ms;

pollfd wanting(short events, int fd, bool wanted = true) {
  return {.fd = wanted ? fd : -1, .events = events};
}

/// Closes the stream at its end.
std::string_view read_or_close(base::Fd& stream) {
  const std::string_view bytes = read_chunk(stream.get(), "the code's output");
  if (bytes.empty()) {
    stream = {};
  }
  return bytes;
}

std::size_t bytes_waiting_in(const base::Fd& stream) {
  int count = 0;
  return stream && ::ioctl(stream.get(), FIONREAD, &count) == 0 ? count : 0;
}

}  // namespace

wire::Exit Relay::run_until(Clock::time_point deadline) {
  carry_input();
  while (!exit_code() && Clock::now() < deadline) {
    wait_and_carry(deadline);
  }
  const wire::Exit exit{.code = exit_code().value_or(kTimedOut), .timed_out = !exit_code()};
  if (exit.timed_out) {
    process_.cgroup().kill();
  }
  carry_what_is_left();
  return exit;
}

void Relay::remark(std::string_view sentence) {
  const char* separator = std::exchange(errors_end_mid_line_, false) ? "\n" : "";
  agent_.send(wire::Stderr{fmt::format("{}mayfly: {}\n", separator, sentence)});
}

std::optional<std::uint8_t> Relay::exit_code() const {
  return reported_exit_code_ ? reported_exit_code_ : process_.exit_code();
}

void Relay::wait_and_carry(Clock::time_point deadline) {
  // Once the code has ended, what is queued can leave together with Exit and Done.
  if (!exit_code() || agent_.congested()) {
    agent_.flush_without_waiting();
  }
  const bool must_write = exit_code() ? agent_.congested() : !agent_.flushed();
  const bool can_read = unwritten_input_.empty();
  const bool has_room = !agent_.congested();
  std::array polled = {
      wanting(POLLRDHUP | (can_read ? POLLIN : 0) | (must_write ? POLLOUT : 0), agent_.fd()),
      wanting(POLLOUT, streams_.input.get(), !can_read),
      wanting(POLLIN, streams_.output.get(), has_room),
      wanting(POLLIN, streams_.errors.get(), has_room),
      wanting(POLLIN, streams_.channel.get(), has_room),
      wanting(POLLIN, reaper_.fd()),
  };
  const auto wait = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  ::poll(polled.data(), polled.size(), std::clamp<std::chrono::milliseconds>(wait, 0s, 1h).count());

  const auto& [agent, input, output, errors, channel, children] = polled;
  if ((agent.revents & (POLLRDHUP | POLLHUP | POLLERR)) != 0) {
    fail_hung_up();
  }
  if ((agent.revents & POLLIN) != 0) {
    agent_.read_more();
  }
  carry_input();
  if (output.revents != 0) {
    carry_output();
  }
  if (errors.revents != 0) {
    carry_errors();
  }
  if (channel.revents != 0) {
    carry_results();
  }
  if (children.revents != 0) {
    reaper_.reap();
  }
}

void Relay::carry_input() {
  for (;;) {
    if (!unwritten_input_.empty()) {
      const ssize_t count =
          ::write(streams_.input.get(), unwritten_input_.data(), unwritten_input_.size());
      if (count < 0 && errno == EAGAIN) {
        return;
      }
      // Any other error means that nobody is left to read it.
      unwritten_input_.erase(0, count < 0 ? std::string::npos : count);
    } else if (std::optional<wire::Message> message = agent_.next(); !message) {
      return;
    } else if (auto* input = std::get_if<wire::Stdin>(&*message)) {
      unwritten_input_ = std::move(input->bytes);
    } else if (std::holds_alternative<wire::StdinEnd>(*message)) {
      streams_.input = {};
    } else {
      fail_out_of_order(*message);
    }
  }
}

std::size_t Relay::carry_output() {
  const std::string_view bytes = read_or_close(streams_.output);
  if (!bytes.empty()) {
    agent_.send(wire::Stdout{std::string(bytes)});
  }
  return bytes.size();
}

std::size_t Relay::carry_errors() {
  const std::string_view bytes = read_or_close(streams_.errors);
  if (!bytes.empty()) {
    agent_.send(wire::Stderr{std::string(bytes)});
    errors_end_mid_line_ = !bytes.ends_with('\n');
  }
  return bytes.size();
}

std::size_t Relay::carry_results() {
  try {
    const std::string_view bytes = read_or_close(streams_.channel);
    channel_.feed(bytes);
    while (const std::optional<protocol::Frame> frame = channel_.next()) {
      const auto type = static_cast<ChannelFrame>(frame->type);
      if (type == ChannelFrame::kResult) {
        agent_.send(decode_result(frame->payload));
      } else if (type == ChannelFrame::kExit && frame->payload.size() == 1) {
        reported_exit_code_ = frame->payload.front();
      }
    }
    return bytes.size();
  } catch (const base::Error& error) {
    // The code can write to the channel too. That costs it its results and nothing more.
    remark(fmt::format("results were lost: {}", error.what()));
    streams_.channel = {};
    return 0;
  }
}

void Relay::carry_what_is_left() {
  const Clock::time_point limit = Clock::now() + kPatienceWithChildren;
  while ((streams_.output || streams_.errors) && Clock::now() < limit) {
    wait_and_carry(limit);
  }
  // However slow the agent was, nothing that has been written by now is lost.
  const auto drain = [this](const base::Fd& stream, std::size_t (Relay::*carry)()) {
    for (std::size_t left = bytes_waiting_in(stream); left > 0 && stream;) {
      left -= std::min(left, (this->*carry)());
    }
  };
  drain(streams_.output, &Relay::carry_output);
  drain(streams_.errors, &Relay::carry_errors);
  drain(streams_.channel, &Relay::carry_results);
}

}  // namespace mayfly::rootfs
