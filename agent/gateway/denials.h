// What a sandbox was refused, for the result of the command that was running.
#pragma once

#include <algorithm>
#include <list>
#include <string>
#include <vector>

namespace mayfly::agent::gateway {

struct Denial {
  /// As Destination::text() has it.
  std::string destination;
  std::string reason;
};

class Denials {
 public:
  /// Each destination is listed once. The audit log has the rest.
  static constexpr std::size_t kMaxListed = 32;

  /// Collects the denials that happen during its life. It must not outlive the Denials.
  class Collector {
   public:
    explicit Collector(Denials& denials)
        : all_(denials.collected_), seen_(all_.emplace(all_.end())) {}
    Collector(const Collector&) = delete;
    ~Collector() { all_.erase(seen_); }

    const std::vector<Denial>& seen() const { return *seen_; }

   private:
    std::list<std::vector<Denial>>& all_;
    std::list<std::vector<Denial>>::iterator seen_;
  };

  void add(const Denial& denial) {
    for (std::vector<Denial>& seen : collected_) {
      if (seen.size() < kMaxListed &&
          std::ranges::find(seen, denial.destination, &Denial::destination) == seen.end()) {
        seen.push_back(denial);
      }
    }
  }

 private:
  std::list<std::vector<Denial>> collected_;
};

}  // namespace mayfly::agent::gateway
