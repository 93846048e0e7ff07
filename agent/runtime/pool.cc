#include "agent/runtime/pool.h"

#include <algorithm>
#include <ranges>

namespace mayfly::agent {
namespace {

const std::string& name_on(const Pool::Shelf& shelf) { return shelf.kind.name; }

}  // namespace

std::size_t Pool::size() const {
  std::size_t count = 0;
  for (const Shelf& shelf : shelves_) {
    count += shelf.vmms.size();
  }
  return count;
}

std::uint64_t Pool::memory_bytes() const {
  std::uint64_t bytes = 0;
  for (const Shelf& shelf : shelves_) {
    bytes += shelf.vmms.size() * shelf.kind.memory_bytes;
  }
  return bytes;
}

std::unique_ptr<Vmm> Pool::take(Standby kind) {
  if (depth_ == 0) {
    return nullptr;
  }
  const auto known = std::ranges::find(shelves_, kind.name, name_on);
  if (known == shelves_.end()) {
    if (shelves_.size() == kMaxKinds) {
      forget(std::string(name_on(shelves_.back())));
    }
    const bool is_hot = kind.is_built_in;
    shelves_.push_front({.kind = std::move(kind), .used_at = Clock::now(), .is_hot = is_hot});
    added_.notify();
    return nullptr;
  }
  shelves_.splice(shelves_.begin(), shelves_, known);
  known->used_at = Clock::now();
  known->is_hot = true;
  while (!known->vmms.empty()) {
    std::unique_ptr<Vmm> vmm = std::move(known->vmms.front());
    known->vmms.pop_front();
    if (!vmm->has_ended()) {
      return vmm;
    }
    retire_(std::move(vmm));
  }
  return nullptr;
}

Pool::Shelf* Pool::next_to_fill(std::uint64_t room) {
  const std::uint64_t taken = memory_bytes();
  const auto found = std::ranges::find_if(shelves_, [&](const Shelf& shelf) {
    return shelf.is_hot && shelf.vmms.size() < depth_ && taken + shelf.kind.memory_bytes <= room;
  });
  return found == shelves_.end() ? nullptr : &*found;
}

void Pool::shrink_to(std::uint64_t room) {
  for (Shelf& shelf : std::views::reverse(shelves_)) {
    for (; !shelf.vmms.empty() && memory_bytes() > room; shelf.vmms.pop_back()) {
      retire_(std::move(shelf.vmms.back()));
    }
  }
}

void Pool::forget(const std::string& name) {
  const auto shelf = std::ranges::find(shelves_, name, name_on);
  if (shelf != shelves_.end()) {
    for (std::unique_ptr<Vmm>& vmm : shelf->vmms) {
      retire_(std::move(vmm));
    }
    shelves_.erase(shelf);
  }
}

Task<> Pool::forget_cold_ones() {
  while (true) {
    const auto coldest = std::find_if(shelves_.rbegin(), shelves_.rend(),
                                      [](const Shelf& shelf) { return !shelf.kind.is_built_in; });
    if (coldest == shelves_.rend()) {
      co_await added_.wait();
    } else if (const auto left = coldest->used_at + kHotFor - Clock::now(); left.count() > 0) {
      co_await sleep_for(left);
    } else {
      forget(std::string(name_on(*coldest)));
    }
  }
}

}  // namespace mayfly::agent
