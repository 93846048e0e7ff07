// A pseudo-terminal, from the side of whoever types and reads.
#pragma once

#include "base/fd.h"
#include "protocol/guest.h"

namespace mayfly::rootfs {

struct Terminal {
  /// Non-blocking.
  base::Fd master;
  base::Fd slave;
};

Terminal open_terminal(protocol::guest::Resize size);

void resize_terminal(const base::Fd& master, protocol::guest::Resize size);

/// Types Ctrl-D, or whatever stands for it now, if there is room.
void type_end_of_file(const base::Fd& master);

}  // namespace mayfly::rootfs
