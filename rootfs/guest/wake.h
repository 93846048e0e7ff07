// Gives a restored VM its own randomness, time, name and network.
#pragma once

#include "base/fd.h"
#include "protocol/guest.h"

namespace mayfly::rootfs {

/// `generator` is /dev/urandom, opened before the snapshot.
void wake_up(const protocol::guest::Wake& wake, const base::Fd& generator, bool is_pristine);

}  // namespace mayfly::rootfs
