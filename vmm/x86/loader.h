// Puts a kernel into RAM, as Linux's 64-bit boot protocol asks. The files are not trusted.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/guest_memory.h"

namespace mayfly::vmm::x86 {

struct BootFiles {
  std::span<const std::byte> kernel;  ///< An ELF file or a bzImage.
  std::span<const std::byte> initrd;
  std::string_view command_line;
};

/// Loads the files and the boot parameters into zeroed RAM. Returns the kernel's entry.
base::GuestAddress load_kernel(base::GuestMemory& memory, const BootFiles& files);

/// Copies bytes into RAM, or throws kInvalid, naming `what`, if they do not fit.
void place(base::GuestMemory& memory, base::GuestAddress start, std::span<const std::byte> bytes,
           std::string_view what);

}  // namespace mayfly::vmm::x86
