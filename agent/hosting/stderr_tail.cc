#include "agent/hosting/stderr_tail.h"

#include "base/text.h"

namespace mayfly::agent::hosting {
namespace {

constexpr std::size_t kTailBytes = 2 * base::kKiB;
constexpr std::size_t kTailLines = 12;

}  // namespace

void StderrTail::append(std::string_view bytes) {
  tail_ += bytes;
  tail_.erase(0, tail_.size() - std::min(tail_.size(), kTailBytes));
}

std::string StderrTail::explain(std::string_view what,
                                const std::vector<gateway::Denial>& denials) const {
  std::string text = "the server " + std::string(what);
  for (const gateway::Denial& denial : denials) {
    text += (&denial == denials.data() ? ". It was denied " : ", ") + denial.destination;
  }
  if (const std::string_view lines = base::last_lines(tail_, kTailLines); !lines.empty()) {
    text += ". Its last lines on stderr:\n" + base::printable(lines, kTailBytes);
  }
  return text;
}

}  // namespace mayfly::agent::hosting
