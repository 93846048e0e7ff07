// Network namespaces for the jails of VMMs, which use them one after another.
//
// Making and destroying one is the dearest step of a jail, and takes locks that the whole host
// shares. A VMM has no capability in its namespace, which has no link that is up, so all that it
// can leave there is sockets, and those end with it. Only root can enter one from outside.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/fd.h"

namespace mayfly::agent {

/// For one thread at a time. It holds the same descriptors however many VMMs there are.
class EmptyNetworks {
 public:
  struct Loan {
    /// Good until the next lend().
    int descriptor = -1;
    std::uint64_t id = 0;
  };

  /// A namespace that has been lent for `patience` may be left to its VMM, to make room for
  /// another.
  explicit EmptyNetworks(std::size_t count,
                         std::chrono::seconds patience = std::chrono::seconds(10));

  /// One that no process is in. If all are in use, the VMM has to make its own.
  std::optional<Loan> lend();

  /// Only once the VMM that was in it has been waited for.
  void take_back(const Loan& loan);

 private:
  struct Slot {
    /// It only keeps the number until `is_made`.
    base::Fd network = base::make_event();
    bool is_made = false;
    /// Zero while it is not lent.
    std::uint64_t loan = 0;
    std::chrono::steady_clock::time_point lent_at;
  };

  std::vector<Slot> slots_;
  std::chrono::seconds patience_;
  std::uint64_t loans_ = 0;
};

}  // namespace mayfly::agent
