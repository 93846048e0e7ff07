#include "agent/gateway/denials.h"

#include <algorithm>

namespace mayfly::agent::gateway {

Denials::Watch::Watch(Denials& denials) : all_(denials.watched_), seen_(all_.emplace(all_.end())) {}

void Denials::add(const Denial& denial) {
  for (std::vector<Denial>& seen : watched_) {
    if (seen.size() < kMaxListed &&
        std::ranges::find(seen, denial.destination, &Denial::destination) == seen.end()) {
      seen.push_back(denial);
    }
  }
}

}  // namespace mayfly::agent::gateway
