#include "agent/gateway/denials.h"

#include <algorithm>

namespace mayfly::agent::gateway {

Denials::Collector::Collector(Denials& denials)
    : all_(denials.collected_), seen_(all_.emplace(all_.end())) {}

void Denials::add(const Denial& denial) {
  for (std::vector<Denial>& seen : collected_) {
    if (seen.size() < kMaxListed &&
        std::ranges::find(seen, denial.destination, &Denial::destination) == seen.end()) {
      seen.push_back(denial);
    }
  }
}

}  // namespace mayfly::agent::gateway
