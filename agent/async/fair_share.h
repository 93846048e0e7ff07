// Shares a fixed number of things, such as connections, between tenants that may come at any time.
// A tenant may hold three times as many as are left free. So one alone can have three quarters of
// them, a second three quarters of the rest, and a newcomer still finds some.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

namespace mayfly::agent {

class FairShare {
 public:
  struct GiveBack {
    std::uint64_t* in_all;
    void operator()(std::uint64_t* held) const {
      --*held;
      --*in_all;
    }
  };
  /// One of the things, until it is dropped.
  using Unit = std::unique_ptr<std::uint64_t, GiveBack>;

  explicit FairShare(std::uint64_t total) : total_(total) {}
  FairShare(const FairShare&) = delete;

  /// Null if the tenant has its share already.
  Unit take(const std::string& tenant) {
    const bool has_room = in_all_ < total_ && held_[tenant] < 3 * (total_ - in_all_);
    return has_room ? take_anyway(tenant) : nullptr;
  }

  Unit take_anyway(const std::string& tenant) {
    ++in_all_;
    return {&++held_[tenant], GiveBack{&in_all_}};
  }

  std::uint64_t held_by(const std::string& tenant) { return held_[tenant]; }

 private:
  std::uint64_t total_;
  std::uint64_t in_all_ = 0;
  std::map<std::string, std::uint64_t> held_;
};

}  // namespace mayfly::agent
