// What every fuzzer starts from. A fuzzer defines fuzz(), and takes all its choices from the input.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#include <fuzzer/FuzzedDataProvider.h>

namespace mayfly::fuzz {

class Input : public FuzzedDataProvider {
 public:
  using FuzzedDataProvider::FuzzedDataProvider;

  bool has_more() { return remaining_bytes() > 0; }
  bool flag() { return ConsumeBool(); }

  /// True about once in `times`, and never once the input has run out.
  bool one_in(unsigned times) { return below(times) == times - 1; }

  std::uint64_t below(std::uint64_t limit) {
    return ConsumeIntegralInRange<std::uint64_t>(0, limit - 1);
  }

  /// Mostly below `limit`, and now and then any number at all.
  std::uint64_t mostly_below(std::uint64_t limit) {
    return one_in(16) ? ConsumeIntegral<std::uint64_t>() : below(limit);
  }

  /// Mostly the right value, so that what lies behind a check is reached.
  std::uint64_t mostly(std::uint64_t value) {
    return one_in(16) ? ConsumeIntegral<std::uint64_t>() : value;
  }

  std::string bytes(std::size_t most) { return ConsumeBytesAsString(below(most + 1)); }

  /// Now and then overwrites a few of the bytes.
  void damage(std::string& text) {
    while (!text.empty() && one_in(4)) {
      text[below(text.size())] = ConsumeIntegral<char>();
    }
  }
};

inline void require(bool holds, const char* promise) {
  if (!holds) {
    std::fprintf(stderr, "broken promise: %s\n", promise);
    std::abort();
  }
}

void fuzz(Input& input);

}  // namespace mayfly::fuzz
