// Opens what a request names, and blames the request's field if that fails.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "base/fd.h"

namespace mayfly::vmm::firecracker {

/// Runs `work`, and puts the field's name before any Error from it.
template <typename Work>
auto for_field(std::string_view field, Work work) {
  try {
    return work();
  } catch (const base::Error& error) {
    base::fail(error.kind(), "\"{}\": {}", field, error.what());
  }
}

/// A regular file or a block device. Opening a FIFO by mistake must not stall the loop.
base::Fd open_stored(std::string_view field, const std::string& path, int flags = O_RDONLY);

/// Attaches `tun`, a new descriptor of /dev/net/tun. With CAP_NET_ADMIN a tap that does not exist
/// is made, and lasts as long as the descriptor.
base::Fd attach_tap(base::Fd tun, const std::string& name);

}  // namespace mayfly::vmm::firecracker
