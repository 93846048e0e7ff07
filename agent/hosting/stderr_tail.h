// Keeps the end of what a server prints, for the message about its failure.
#pragma once

#include <string>

#include "agent/gateway/denials.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::agent::hosting {

class StderrTail {
 public:
  void append(std::string_view bytes) {
    tail_ += bytes;
    tail_.erase(0, tail_.size() - std::min(tail_.size(), kBytes));
  }

  /// "the server <what>", with the last lines and with what `denials` holds.
  std::string explain(std::string_view what, const std::vector<gateway::Denial>& denials) const {
    std::string text = "the server " + std::string(what);
    for (const gateway::Denial& denial : denials) {
      text += (&denial == denials.data() ? ". It was denied " : ", ") + denial.destination;
    }
    if (const std::string_view lines = base::last_lines(tail_, kLines); !lines.empty()) {
      text += ". Its last lines on stderr:\n" + base::printable(lines, kBytes);
    }
    return text;
  }

 private:
  static constexpr std::size_t kBytes = 2 * base::kKiB;
  static constexpr std::size_t kLines = 12;

  std::string tail_;
};

}  // namespace mayfly::agent::hosting
