#include "agent/runtime/empty_networks.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/namespaces.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

/// A namespace is made only by moving into it, which concerns no other thread.
base::Fd make_empty_network() {
  constexpr const char* kThreadsNetwork = "/proc/thread-self/ns/net";
  const base::Fd home = base::open_file(kThreadsNetwork);
  if (::unshare(CLONE_NEWNET) < 0) {
    base::fail_namespace("make the jail's network namespace", errno);
  }
  const base::ScopeExit go_home([&] { ::setns(home.get(), CLONE_NEWNET); });
  return base::open_file(kThreadsNetwork);
}

}  // namespace

EmptyNetworks::EmptyNetworks(std::size_t count, std::chrono::seconds patience)
    : slots_(count), patience_(patience) {}

std::optional<EmptyNetworks::Loan> EmptyNetworks::lend() {
  const auto now = std::chrono::steady_clock::now();
  // This is the first that is free, or else the one that was lent longest ago.
  const auto slot = std::ranges::min_element(slots_, {}, &Slot::loan);
  if (slot == slots_.end() || (slot->loan != 0 && now - slot->lent_at < patience_)) {
    return std::nullopt;
  }
  if (slot->loan != 0 || !slot->is_made) {
    base::check(::dup3(make_empty_network().get(), slot->network.get(), O_CLOEXEC),
                "cannot keep a network namespace");
  }
  slot->is_made = true;
  slot->loan = ++loans_;
  slot->lent_at = now;
  return Loan{slot->network.get(), slot->loan};
}

void EmptyNetworks::take_back(const Loan& loan) {
  if (const auto slot = std::ranges::find(slots_, loan.id, &Slot::loan); slot != slots_.end()) {
    slot->loan = 0;
  }
}

}  // namespace mayfly::agent
