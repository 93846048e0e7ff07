#include "snapshot/page_set.h"

#include <algorithm>
#include <bit>

#include "base/units.h"

namespace mayfly::snapshot {
namespace {

using base::kPageSize;

constexpr std::uint64_t kPagesPerWord = 64;

/// Calls `visit` with each of `words` that `run` reaches, and a mask of its pages there.
void for_each_word(auto& words, Run run, auto visit) {
  const std::uint64_t end = std::min(run.end() / kPageSize, words.size() * kPagesPerWord);
  for (std::uint64_t page = run.start / kPageSize; page < end;) {
    const std::uint64_t bit = page % kPagesPerWord;
    const std::uint64_t count = std::min(kPagesPerWord - bit, end - page);
    visit(words[page / kPagesPerWord], ~std::uint64_t{0} >> (kPagesPerWord - count) << bit);
    page += count;
  }
}

}  // namespace

void PageSet::add(Run run) {
  const std::uint64_t end = run.end() / kPageSize;
  words_.resize(std::max(words_.size(), (end + kPagesPerWord - 1) / kPagesPerWord));
  for_each_word(words_, run, [](std::uint64_t& word, std::uint64_t mask) { word |= mask; });
}

void PageSet::add(std::span<const std::uint64_t> bitmap, std::uint64_t first_page) {
  std::size_t index = first_page / kPagesPerWord;
  words_.resize(std::max(words_.size(), index + bitmap.size()));
  for (const std::uint64_t word : bitmap) {
    words_[index++] |= word;
  }
}

void PageSet::remove(Run run) {
  for_each_word(words_, run, [](std::uint64_t& word, std::uint64_t mask) { word &= ~mask; });
}

std::uint64_t PageSet::bytes_in(Run run) const {
  std::uint64_t pages = 0;
  for_each_word(words_, run, [&](std::uint64_t word, std::uint64_t mask) {
    pages += std::popcount(word & mask);
  });
  return pages * kPageSize;
}

std::uint64_t PageSet::bytes() const {
  return bytes_in({.size = words_.size() * kPagesPerWord * kPageSize});
}

std::vector<Run> PageSet::runs() const {
  return runs_where(true, {.size = words_.size() * kPagesPerWord * kPageSize});
}

std::vector<Run> PageSet::gaps_in(Run run) const { return runs_where(false, run); }

std::vector<Run> PageSet::runs_where(bool present, Run within) const {
  const std::uint64_t end = within.end() / kPageSize;
  const auto next = [&](std::uint64_t page, bool wanted) {
    while (page < end) {
      const std::size_t index = page / kPagesPerWord;
      const std::uint64_t word = index < words_.size() ? words_[index] : 0;
      if (const std::uint64_t ahead = (wanted ? word : ~word) >> (page % kPagesPerWord)) {
        return std::min(end, page + std::countr_zero(ahead));
      }
      page = (index + 1) * kPagesPerWord;
    }
    return end;
  };

  std::vector<Run> runs;
  for (std::uint64_t first = next(within.start / kPageSize, present); first < end;) {
    const std::uint64_t after = next(first, !present);
    runs.push_back({.start = first * kPageSize, .size = (after - first) * kPageSize});
    first = next(after, present);
  }
  return runs;
}

}  // namespace mayfly::snapshot
