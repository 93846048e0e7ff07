// A set of pages of RAM, as a bitmap in the form of KVM's dirty log.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace mayfly::snapshot {

/// Whole pages, in bytes from the start of RAM.
struct Run {
  std::uint64_t start = 0;
  std::uint64_t size = 0;

  bool operator==(const Run&) const = default;
  std::uint64_t end() const { return start + size; }
};

class PageSet {
 public:
  void add(Run run);

  /// Adds page `first_page + n` for each bit n that is set. `first_page` is a multiple of 64.
  void add(std::span<const std::uint64_t> bitmap, std::uint64_t first_page = 0);

  void remove(Run run);

  /// How much of `run` is in the set, or the size of the whole set.
  std::uint64_t bytes_in(Run run) const;
  std::uint64_t bytes() const;

  /// The longest runs, in rising order.
  std::vector<Run> runs() const;

  /// The parts of `run` that are not in the set.
  std::vector<Run> gaps_in(Run run) const;

  std::span<const std::uint64_t> bitmap() const { return words_; }

 private:
  std::vector<Run> runs_where(bool present, Run within) const;

  std::vector<std::uint64_t> words_;
};

}  // namespace mayfly::snapshot
