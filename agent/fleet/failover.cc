#include "agent/fleet/failover.h"

#include <optional>
#include <set>
#include <string>

#include "agent/async/task_group.h"
#include "base/error.h"

namespace mayfly::agent::fleet {
namespace {

/// The attempts at one request.
class HedgedRequest {
 public:
  HedgedRequest(std::size_t servers, const Failover::Attempt& attempt)
      : servers_(servers), attempt_(attempt) {}

  Task<std::size_t> run(std::size_t first) {
    co_await attempts_.during(start_attempts(first));
    if (!winner_) {
      base::fail(base::ErrorKind::kBusy, "{}", reason_);
    }
    co_return *winner_;
  }

 private:
  bool is_over() const { return winner_ || (failed_.size() == servers_ && running_ == 0); }

  Task<> start_attempts(std::size_t first) {
    const Clock::time_point give_up = Clock::now() + Failover::kLimit;
    for (std::size_t turn = 0; !is_over() && Clock::now() < give_up; ++turn) {
      const std::size_t server = (first + turn) % servers_;
      if (failed_.size() == servers_) {
        co_await within(give_up - Clock::now(), ended_.wait());
      } else if (!failed_.contains(server)) {
        ++running_;
        attempts_.start(try_server(server));
        const Clock::duration patience = Failover::kHeadStart * (1 << (turn / servers_));
        co_await within(std::min(patience, give_up - Clock::now()), until_done_with(server));
      }
    }
  }

  Task<> until_done_with(std::size_t server) {
    while (!winner_ && !failed_.contains(server)) {
      co_await ended_.wait();
    }
  }

  Task<> try_server(std::size_t server) {
    try {
      const bool has_answer = co_await attempt_(server);
      if (has_answer && !winner_) {
        winner_ = server;
      }
    } catch (const base::Error& error) {
      failed_.insert(server);
      reason_ = error.what();
    }
    --running_;
    ended_.notify();
  }

  const std::size_t servers_;
  const Failover::Attempt& attempt_;
  TaskGroup attempts_;
  std::size_t running_ = 0;
  std::set<std::size_t> failed_;
  std::optional<std::size_t> winner_;
  std::string reason_ = "it did not answer in time";
  Signal ended_;
};

}  // namespace

Task<std::size_t> Failover::run(const Attempt& attempt) {
  const std::size_t first = preferred_;
  HedgedRequest request(servers_, attempt);
  const std::size_t winner = co_await request.run(first);
  if (winner != first) {
    preferred_ = winner;
    moved_.notify();
  }
  co_return winner;
}

Task<> Failover::until_passed_over(std::size_t server) {
  while (preferred_ == server) {
    co_await moved_.wait();
  }
}

}  // namespace mayfly::agent::fleet
