// VMs that were restored ahead of a call. Each serves one, and none has been woken: it gets its
// entropy, its name and its network only from the call that takes it.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <string>

#include "agent/runtime/vmm.h"

namespace mayfly::agent {

/// A kind of VM.
struct Standby {
  /// A built-in template's digest, or else the name of a state file, which no VMM can choose.
  std::string name;
  std::uint32_t vcpus = 1;
  std::uint64_t memory_bytes = 0;
  /// Only a built-in template is trusted to run while it waits, and is kept however rarely it is
  /// used.
  bool is_built_in = false;
  std::function<protocol::control::Restore()> request;
};

class Pool {
 public:
  /// A tenant's snapshot is hot from its second call within this time, until so long after its
  /// last.
  static constexpr std::chrono::seconds kHotFor{60};
  static constexpr std::size_t kMaxKinds = 32;

  struct Shelf {
    Standby kind;
    Clock::time_point used_at;
    bool is_hot = false;
    std::deque<std::unique_ptr<Vmm>> vmms;
  };

  /// `retire` ends a VMM that is no longer wanted.
  Pool(std::size_t depth, std::function<void(std::unique_ptr<Vmm>)> retire)
      : depth_(depth), retire_(std::move(retire)) {}

  std::size_t depth() const { return depth_; }
  std::size_t size() const;

  /// Notes the call. Null if none is ready. The answer to its Restore has yet to be read.
  std::unique_ptr<Vmm> take(Standby kind);

  /// The one that was used last, among those that lack a VM which would fit. Null if there is none.
  Shelf* next_to_fill(std::uint64_t room);

  /// Retires VMs, first those whose kind was used longest ago, until the rest fit.
  void shrink_to(std::uint64_t room);

  void forget(const std::string& name);

  /// Must run for as long as the pool is in use.
  Task<> forget_cold_ones();

 private:
  std::uint64_t memory_bytes() const;

  std::size_t depth_;
  std::function<void(std::unique_ptr<Vmm>)> retire_;
  /// The one that was used last comes first.
  std::list<Shelf> shelves_;
  Signal added_;
};

}  // namespace mayfly::agent
