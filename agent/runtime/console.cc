#include "agent/runtime/console.h"

#include <fmt/core.h>

#include "base/text.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

constexpr std::size_t kTailBytes = 16 * base::kKiB;
constexpr std::size_t kExcerptLines = 12;
constexpr std::size_t kExcerptBytes = 2000;

}  // namespace

void Console::append(std::string_view bytes) {
  total_ += bytes.size();
  tail_ += bytes;
  if (tail_.size() > 2 * kTailBytes) {
    tail_.erase(0, tail_.size() - kTailBytes);
  }
  changed_.notify();
}

void Console::close() {
  closed_ = true;
  changed_.notify();
}

/// A panic states its cause first, and then scrolls it away with a dump of the stack.
std::string Console::excerpt() const {
  const std::string_view console = tail_;
  const std::string_view end = base::last_lines(console, kExcerptLines);
  const std::size_t panic = console.rfind("Kernel panic");
  if (panic == std::string_view::npos || end.contains("Kernel panic")) {
    return base::printable(end, kExcerptBytes);
  }
  const std::string_view cause = console.substr(panic, console.find('\n', panic) - panic);
  return fmt::format("{}\n...\n{}", base::printable(cause), base::printable(end, kExcerptBytes));
}

Task<std::string> Console::read(std::uint64_t& position) {
  while (position == total_ && !closed_) {
    co_await changed_.wait();
  }
  const std::uint64_t unread = total_ - std::exchange(position, total_);
  co_return tail_.substr(tail_.size() - std::min<std::uint64_t>(unread, tail_.size()));
}

}  // namespace mayfly::agent
