// Keeps the end of what a server prints, for the message about its failure.
#pragma once

#include <string>

#include "agent/egress/denials.h"
#include "agent/sandboxes/call.h"

namespace mayfly::api::mcp {

class LastWords {
 public:
  void append(std::string_view bytes);

  /// "the server <what>", with the last lines and with what `denials` holds.
  std::string explain(std::string_view what,
                      const std::vector<agent::egress::Denial>& denials) const;

 private:
  std::string tail_;
};

}  // namespace mayfly::api::mcp
