// The end of what a guest has written to its console.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include "agent/async/task.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::agent {

class Console {
 public:
  void append(std::string_view bytes) {
    total_ += bytes.size();
    tail_ += bytes;
    if (tail_.size() > 2 * kTailBytes) {
      tail_.erase(0, tail_.size() - kTailBytes);
    }
    changed_.notify();
  }

  /// Says that no more will come.
  void close() {
    closed_ = true;
    changed_.notify();
  }

  bool is_closed() const { return closed_; }

  const std::string& tail() const { return tail_; }

  /// The last lines, fit for a message.
  std::string excerpt() const {
    const std::string_view end = base::last_lines(tail_, kExcerptLines);
    // A panic states its cause first, and then scrolls it away with a dump of the stack.
    const std::size_t panic = tail_.rfind("Kernel panic");
    if (panic == std::string_view::npos || end.contains("Kernel panic")) {
      return base::printable(end, kExcerptBytes);
    }
    const std::string cause = tail_.substr(panic, tail_.find('\n', panic) - panic);
    return fmt::format("{}\n...\n{}", base::printable(cause), base::printable(end, kExcerptBytes));
  }

  /// What has come since `position`, as far as it is still held. Moves `position` past it. Waits
  /// until there is some, and is empty once the console is closed.
  Task<std::string> read(std::uint64_t& position) {
    while (position == total_ && !closed_) {
      co_await changed_.wait();
    }
    const std::uint64_t unread = total_ - std::exchange(position, total_);
    co_return tail_.substr(tail_.size() - std::min<std::uint64_t>(unread, tail_.size()));
  }

 private:
  static constexpr std::size_t kTailBytes = 16 * base::kKiB;
  static constexpr std::size_t kExcerptLines = 12;
  static constexpr std::size_t kExcerptBytes = 2000;

  std::string tail_;
  std::uint64_t total_ = 0;
  bool closed_ = false;
  Signal changed_;
};

}  // namespace mayfly::agent
