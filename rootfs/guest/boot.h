// Turns the kernel's bare initramfs into a machine that code can run on.
#pragma once

namespace mayfly::rootfs {

inline constexpr const char* kWorkspace = "/workspace";

/// Holds what mayfly adds to an image, in memory.
inline constexpr const char* kRunFolder = "/run/mayfly";
inline constexpr const char* kReseedersFolder = "/run/mayfly/reseeders";

/// Makes /dev/vda the root, which need hold nothing at all, and mounts the rest on it.
void boot();

}  // namespace mayfly::rootfs
