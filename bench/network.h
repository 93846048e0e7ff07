// The comparison's own network namespace, which leads nowhere, and the taps in it.
#pragma once

#include <cstdint>
#include <string>

#include "base/fd.h"

namespace mayfly::bench {

/// Call it while there is one thread.
void enter_own_network();

/// Makes a tap that outlasts its users, so that none has to wait for it to be made or removed.
std::string make_tap(uid_t owner);

/// Every guest has the same address, so the tap says which is meant.
base::Fd dial_guest(const std::string& tap, std::uint16_t port);

/// A guest reaches the first at protocol::kNameServerAddress.
base::Fd listen_on_tap(const std::string& tap, std::uint16_t port);
base::Fd listen_on_loopback(std::uint16_t port);
base::Fd accept_from(const base::Fd& listener);

}  // namespace mayfly::bench
