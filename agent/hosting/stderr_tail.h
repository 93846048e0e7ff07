// Keeps the end of what a server prints, for the message about its failure.
#pragma once

#include <string>

#include "agent/gateway/denials.h"
#include "agent/guest/call.h"

namespace mayfly::agent::hosting {

class StderrTail {
 public:
  void append(std::string_view bytes);

  /// "the server <what>", with the last lines and with what `denials` holds.
  std::string explain(std::string_view what, const std::vector<gateway::Denial>& denials) const;

 private:
  std::string tail_;
};

}  // namespace mayfly::agent::hosting
