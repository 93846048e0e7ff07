// Sends a request to one of several equal servers, and to the next if that one is slow to answer.
#pragma once

#include <cstddef>
#include <functional>

#include "agent/async/task.h"

namespace mayfly::agent::fleet {

class Failover {
 public:
  /// How long a server has to itself before the next is asked too. It doubles with each round.
  static constexpr std::chrono::milliseconds kHeadStart{500};
  static constexpr std::chrono::seconds kLimit{10};

  explicit Failover(std::size_t servers) : servers_(servers) {}

  /// Returns whether it has the answer. After false the server may be asked again, and after a
  /// base::Error it is not. Several may run at once, so the request must be safe to repeat.
  using Attempt = std::function<Task<bool>(std::size_t server)>;

  /// Ends with the first attempt that has the answer, and cancels the others. Returns its server,
  /// which is the first to be asked from then on. Throws kBusy if there is none.
  Task<std::size_t> run(const Attempt& attempt);

  /// Returns once another server has answered a request in this one's place.
  Task<> until_passed_over(std::size_t server);

 private:
  std::size_t servers_;
  std::size_t preferred_ = 0;
  Signal moved_;
};

}  // namespace mayfly::agent::fleet
