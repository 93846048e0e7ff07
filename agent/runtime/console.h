// The end of what a guest has written to its console.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "agent/async/task.h"

namespace mayfly::agent {

class Console {
 public:
  void append(std::string_view bytes);

  /// Says that no more will come.
  void close();
  bool is_closed() const { return closed_; }

  const std::string& tail() const { return tail_; }

  /// The last lines, fit for a message.
  std::string excerpt() const;

  /// What has come since `position`, as far as it is still held. Moves `position` past it. Waits
  /// until there is some, and is empty once the console is closed.
  Task<std::string> read(std::uint64_t& position);

 private:
  std::string tail_;
  std::uint64_t total_ = 0;
  bool closed_ = false;
  Signal changed_;
};

}  // namespace mayfly::agent
