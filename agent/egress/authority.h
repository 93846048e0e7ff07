// The installation's certificate authority, under which the gateway stands in for secrets' hosts.
#pragma once

#include <memory>
#include <string>

#include "agent/config/folders.h"

namespace mayfly::agent::egress {

/// Its key is made at first use, and kept in the state folder.
class Authority {
 public:
  /// Real servers are verified against the PEM file `trusted`, or if that is empty, the host's.
  Authority(const Path& state_folder, const Path& trusted);
  ~Authority();

  /// PEM, for a guest to trust.
  const std::string& certificate();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace mayfly::agent::egress
