// Makes the guest's programs trust the gateway's authority, as well as those they trust already.
#pragma once

#include <string>

namespace mayfly::rootfs {

/// Afterwards protocol::guest::kTrustedFile is a whole bundle, whichever distribution the image is
/// from, and even if it came with none. Code may have changed any of the files, so this does what
/// it can and never throws. Every path is taken to be below `root`.
void trust(const std::string& certificate, const std::string& root = "");

}  // namespace mayfly::rootfs
