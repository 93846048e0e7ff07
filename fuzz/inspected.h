// Runs a guest's bytes through the gateway's inspector, in pieces of the fuzzer's choosing.
#pragma once

#include <string>
#include <vector>

#include "agent/gateway/filter_list.h"
#include "agent/gateway/protocols/inspector.h"
#include "fuzz/input.h"

namespace mayfly::fuzz {

struct Inspected {
  std::vector<std::string> hosts;
  std::string passed;
  bool refused = false;
  agent::gateway::Protocol protocol{};
};

/// The server says `answer` when it is first waited for, and then ends.
inline Inspected inspect(std::string_view guest, std::size_t step, std::string_view answer = {}) {
  Inspected seen;
  const auto check = [&](std::string_view host) { seen.hosts.emplace_back(host); };
  agent::gateway::Inspector inspector(check, agent::gateway::make_filters({.check_host = check}));
  try {
    for (std::size_t at = 0; at < guest.size(); at += step) {
      for (std::string_view bytes = guest.substr(at, step); !bytes.empty();) {
        if (inspector.waits_for_server()) {
          inspector.from_server(answer);
          inspector.from_server({});
          require(!inspector.waits_for_server(), "nothing waits for a server that has ended");
        }
        seen.passed += inspector.from_guest(bytes);
      }
    }
  } catch (const base::Error&) {
    seen.refused = true;
  }
  seen.protocol = inspector.protocol();
  return seen;
}

inline Inspected inspect_whole_and_split(Input& input, std::string_view guest,
                                         std::string_view answer) {
  Inspected whole = inspect(guest, guest.size(), answer);
  const Inspected split = inspect(guest, 1 + input.below(16), answer);
  require(whole.protocol == split.protocol && whole.hosts == split.hosts &&
              whole.refused == split.refused,
          "how the bytes are split changes no verdict");
  return whole;
}

}  // namespace mayfly::fuzz
