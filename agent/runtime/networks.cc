#include "agent/runtime/networks.h"

#include <unistd.h>

#include "agent/net/stream.h"
#include "base/error.h"
#include "base/scope_exit.h"
#include "protocol/packet.h"

namespace mayfly::agent {
namespace {

constexpr std::chrono::seconds kRetryInterval{5};

/// One mayfly-net process.
class NetworkMaker {
 public:
  explicit NetworkMaker(const Path& program)
      : NetworkMaker(program, base::make_socket_pair(SOCK_SEQPACKET)) {}

  /// Nothing if the process has died or hangs.
  Task<std::optional<protocol::RawPacket>> ask() {
    if (::send(socket_.get(), "?", 1, MSG_NOSIGNAL | MSG_DONTWAIT) < 0) {
      co_return std::nullopt;
    }
    const bool answered = co_await within(kTimeout, until_readable(socket_));
    if (!answered) {
      co_return std::nullopt;
    }
    co_return protocol::receive_raw(socket_);
  }

 private:
  static constexpr std::chrono::seconds kTimeout{60};

  NetworkMaker(const Path& program, std::pair<base::Fd, base::Fd> ends)
      : process_({.argv = {program}, .descriptors = {ends.second.get(), -1, STDERR_FILENO}}),
        socket_(std::move(ends.first)) {}

  base::Process process_;
  base::Fd socket_;
};

/// Starts the process if there is none, or if it has died.
Task<Network> make_network(std::shared_ptr<NetworkMaker>& maker, const Path& program) {
  std::optional<protocol::RawPacket> reply;
  if (maker) {
    reply = co_await maker->ask();
  }
  if (!reply) {
    maker.reset();
    maker = std::make_shared<NetworkMaker>(program);
    reply = co_await maker->ask();
  }
  if (!reply) {
    maker.reset();
    base::fail(base::ErrorKind::kSystem,
               "{} gave no answer. It needs libnftables, and a kernel with nf_tables",
               program.string());
  }
  auto& [text, ends] = *reply;
  if (ends.size() != 3) {
    maker.reset();
    throw base::Error(base::ErrorKind::kSystem, text);
  }
  co_return Network{std::move(ends[0]), std::move(ends[1]), std::move(ends[2])};
}

}  // namespace

NetworkFactory namespace_factory(Path program) {
  return [maker = std::shared_ptr<NetworkMaker>(), program = std::move(program)]() mutable {
    return make_network(maker, program);
  };
}

void Networks::start() {
  if (!std::exchange(is_started_, true)) {
    background_.start(refill());
  }
}

void Networks::notify() {
  changed_.notify();
  if (!waiting_.empty()) {
    waiting_.front().notify();
  }
}

Task<> Networks::until_needed() {
  while (waiting_.size() <= spares_.size() &&
         (spares_.size() >= kSpares || Clock::now() < refill_at_)) {
    if (spares_.size() >= kSpares) {
      co_await changed_.wait();
    } else {
      co_await within(refill_at_ - Clock::now(), changed_.wait());
    }
  }
}

Task<> Networks::refill() {
  const base::ScopeExit stop([this] {
    has_stopped_ = true;
    notify();
  });
  // The process that this copy starts ends with this task.
  const NetworkFactory factory = factory_;
  while (!is_impossible()) {
    co_await until_needed();
    try {
      Network network = co_await factory();
      spares_.push_back(std::move(network));
      has_made_one_ = true;
      failure_.clear();
    } catch (const base::Error& error) {
      failure_ = error.what();
      ++failures_;
      refill_at_ = Clock::now() + kRetryInterval;
    }
    notify();
    // The tasks that were waiting run first.
    co_await sleep_for({});
  }
}

Task<std::optional<Network>> Networks::take() {
  start();
  const auto place = waiting_.emplace(waiting_.end());
  const base::ScopeExit leave([this, place] {
    waiting_.erase(place);
    notify();
  });
  changed_.notify();

  const std::uint64_t earlier_failures = failures_;
  while (spares_.empty() || place != waiting_.begin()) {
    if (is_impossible()) {
      co_return std::nullopt;
    }
    if (spares_.empty() && (has_stopped_ || failures_ != earlier_failures)) {
      base::fail(base::ErrorKind::kBusy, "cannot give the sandbox a network: {}",
                 has_stopped_ ? "the agent is stopping" : failure_);
    }
    co_await place->wait();
  }
  Network network = std::move(spares_.front());
  spares_.pop_front();
  refill_at_ = Clock::now() + refill_delay_;
  co_return network;
}

Task<std::string> Networks::obstacle() {
  // The operator may have fixed the host since the obstacle was reported.
  if (is_impossible() && has_stopped_ && Clock::now() >= refill_at_) {
    failures_ = 0;
    failure_.clear();
    is_started_ = has_stopped_ = false;
  }
  const bool possible = co_await are_possible();
  co_return possible ? std::string() : failure_;
}

Task<bool> Networks::are_possible() {
  start();
  while (!has_made_one_ && !is_impossible() && !has_stopped_) {
    co_await changed_.wait();
  }
  co_return !is_impossible();
}

}  // namespace mayfly::agent
