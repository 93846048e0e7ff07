// mayfly-net makes sandboxes' networks for the agent, which has threads and so cannot enter a user
// namespace. Its stdin is a SOCK_SEQPACKET socket. Each packet there is answered with the three
// descriptors of a new network, or with none and a sentence on why.

#include <unistd.h>

#include <array>
#include <cstdio>
#include <optional>

#include "base/error.h"
#include "network/namespace.h"
#include "protocol/packet.h"

namespace mayfly::network {
namespace {

void serve(const base::Fd& agent) {
  std::optional<Workshop> workshop;
  while (protocol::receive_raw(agent)) {
    try {
      if (!workshop) {
        workshop.emplace();
      }
      const Ends ends = workshop->make();
      protocol::send_raw(agent, "made",
                         std::array{ends.tap.get(), ends.connections.get(), ends.queries.get()});
    } catch (const base::Error& error) {
      protocol::send_raw(agent, error.what(), {});
    }
  }
}

}  // namespace
}  // namespace mayfly::network

int main() {
  try {
    mayfly::network::serve(mayfly::base::Fd(STDIN_FILENO));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mayfly-net: %s. This program is for mayfly's own use\n", error.what());
    return 2;
  }
}
