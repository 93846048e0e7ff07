#include "agent/runtime/networks.h"

#include <unistd.h>

#include <deque>
#include <thread>

#include "agent/net/stream.h"
#include "base/error.h"
#include "base/scope_exit.h"
#include "protocol/packet.h"

namespace mayfly::agent {
namespace {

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
Task<Network> make_network(std::optional<NetworkMaker>& maker, const Path& program) {
  std::optional<protocol::RawPacket> reply;
  if (maker) {
    reply = co_await maker->ask();
  }
  if (!reply) {
    reply = co_await maker.emplace(program).ask();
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
  return [maker = std::make_shared<std::optional<NetworkMaker>>(), program = std::move(program)] {
    return make_network(*maker, program);
  };
}

struct Networks::State {
  static constexpr std::chrono::seconds kRetryInterval{5};

  TaskGroup& background;
  NetworkFactory factory;
  /// With one CPU, a spare that was made at once would slow the call that took the last one.
  std::chrono::milliseconds refill_delay{std::thread::hardware_concurrency() > 1 ? 0 : 1000};

  std::deque<Network> spares;
  std::size_t waiting = 0;
  /// Until then, networks are made only for those who wait.
  Clock::time_point refill_at;
  bool is_started = false;
  bool has_stopped = false;
  bool has_made_one = false;
  /// Why the last attempt failed. If none has ever succeeded, only obstacle() tries again.
  std::string failure;
  std::uint64_t failures = 0;
  Signal changed;

  bool is_impossible() const { return !has_made_one && failures > 0; }

  void start() {
    if (!std::exchange(is_started, true)) {
      background.start(refill());
    }
  }

  /// The operator may have fixed the host since the obstacle was reported.
  void forget_old_obstacle() {
    if (is_impossible() && has_stopped && Clock::now() >= refill_at) {
      failures = 0;
      failure.clear();
      is_started = has_stopped = false;
    }
  }

  Task<> until_needed() {
    while (waiting <= spares.size() && (spares.size() >= kSpares || Clock::now() < refill_at)) {
      if (spares.size() >= kSpares) {
        co_await changed.wait();
      } else {
        co_await within(refill_at - Clock::now(), changed.wait());
      }
    }
  }

  Task<> refill() {
    const base::ScopeExit stop([this] {
      has_stopped = true;
      changed.notify();
    });
    while (!is_impossible()) {
      co_await until_needed();
      try {
        Network network = co_await factory();
        spares.push_back(std::move(network));
        has_made_one = true;
        failure.clear();
      } catch (const base::Error& error) {
        failure = error.what();
        ++failures;
        refill_at = Clock::now() + kRetryInterval;
      }
      changed.notify();
      // The tasks that were waiting run first.
      co_await sleep_for({});
    }
  }
};

Networks::Networks(TaskGroup& background, NetworkFactory factory)
    : state_(new State{.background = background, .factory = std::move(factory)}) {}

Networks::~Networks() = default;

Task<std::optional<Network>> Networks::take() {
  State& state = *state_;
  state.start();
  ++state.waiting;
  const base::ScopeExit leave([&] { --state.waiting; });
  state.changed.notify();

  const std::uint64_t earlier_failures = state.failures;
  while (state.spares.empty()) {
    if (state.is_impossible()) {
      co_return std::nullopt;
    }
    if (state.has_stopped || state.failures != earlier_failures) {
      base::fail(base::ErrorKind::kBusy, "cannot give the sandbox a network: {}",
                 state.has_stopped ? "the agent is stopping" : state.failure);
    }
    co_await state.changed.wait();
  }
  Network network = std::move(state.spares.front());
  state.spares.pop_front();
  state.refill_at = Clock::now() + state.refill_delay;
  state.changed.notify();
  co_return network;
}

Task<std::string> Networks::obstacle() {
  state_->forget_old_obstacle();
  const bool possible = co_await are_possible();
  co_return possible ? std::string() : state_->failure;
}

Task<bool> Networks::are_possible() {
  state_->start();
  while (!state_->has_made_one && !state_->is_impossible() && !state_->has_stopped) {
    co_await state_->changed.wait();
  }
  co_return !state_->is_impossible();
}

std::size_t Networks::spares() const { return state_->spares.size(); }

bool Networks::is_busy() const {
  return state_->is_started && !state_->has_stopped && state_->failure.empty() &&
         spares() < kSpares;
}

}  // namespace mayfly::agent
