#include "base/time.h"

#include <array>
#include <ctime>

#include <fmt/core.h>

namespace mayfly::base {

WallTime wall_time() {
  return std::chrono::floor<WallTime::duration>(std::chrono::system_clock::now());
}

std::string time_text(WallTime time) {
  const auto whole = std::chrono::floor<std::chrono::seconds>(time);
  const std::time_t seconds = whole.time_since_epoch().count();
  std::tm parts{};
  ::gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", &parts);
  return fmt::format("{}.{:03}Z", text.data(), (time - whole).count());
}

}  // namespace mayfly::base
