#include "vmm/x86/loader.h"

#include <asm/bootparam.h>
#include <elf.h>

#include <algorithm>
#include <cstring>

#include "base/bytes.h"
#include "base/error.h"
#include "vmm/x86/layout.h"

namespace mayfly::vmm::x86 {
namespace {

using base::ErrorKind;
using base::fail;
using base::GuestMemory;
using base::kMiB;
using Contents = std::span<const std::byte>;

// From Documentation/arch/x86/boot.rst.
constexpr std::size_t kSetupHeaderOffset = 0x1f1;
constexpr std::size_t kSetupMagicOffset = 0x202;
constexpr std::string_view kSetupMagic = "HdrS";
constexpr std::size_t kSectorSize = 512;
constexpr std::uint16_t kFirst64BitProtocol = 0x020c;
constexpr std::uint64_t kEntry64Offset = 0x200;
constexpr std::uint8_t kUnknownLoader = 0xff;
constexpr std::uint32_t kE820Ram = 1;
constexpr std::uint32_t kE820Reserved = 2;

/// x86 Linux's COMMAND_LINE_SIZE, less the NUL.
constexpr std::uint32_t kMaxCommandLine = 2047;

struct Kernel {
  GuestAddress entry;
  GuestAddress end;
  setup_header header;
};

Contents part_of(Contents kernel, std::uint64_t offset, std::uint64_t size) {
  if (offset > kernel.size() || size > kernel.size() - offset) {
    fail(ErrorKind::kInvalid, "the kernel is truncated: it has only {} bytes", kernel.size());
  }
  return kernel.subspan(offset, size);
}

template <base::Plain T>
T read(Contents kernel, std::uint64_t offset) {
  T value;
  std::memcpy(&value, part_of(kernel, offset, sizeof(T)).data(), sizeof(T));
  return value;
}

bool has_magic(Contents kernel, std::size_t offset, std::string_view magic) {
  return offset <= kernel.size() && base::as_text(kernel.subspan(offset)).starts_with(magic);
}

/// Only RAM below the hole is mapped at entry, and the first MiB holds what we tell the kernel.
void check_room(const GuestMemory& memory, GuestAddress start, std::uint64_t size) {
  if (start < kExtendedRam || start >= kLowRamEnd || size > kLowRamEnd.value - start.value) {
    fail(ErrorKind::kInvalid, "the kernel asks for {} bytes at {:#x}, outside 1 MiB to 3 GiB", size,
         start.value);
  }
  if (!memory.slice(start, size)) {
    fail(ErrorKind::kInvalid, "the kernel needs at least {} MiB of memory",
         (start.value + size + kMiB - 1) / kMiB);
  }
}

Kernel load_elf(GuestMemory& memory, Contents file) {
  const auto elf = read<Elf64_Ehdr>(file, 0);
  if (elf.e_ident[EI_CLASS] != ELFCLASS64 || elf.e_ident[EI_DATA] != ELFDATA2LSB ||
      elf.e_machine != EM_X86_64 || elf.e_phentsize != sizeof(Elf64_Phdr)) {
    fail(ErrorKind::kInvalid, "the kernel is an ELF file, but not a program for x86-64");
  }
  const Contents segments = part_of(file, elf.e_phoff, elf.e_phnum * sizeof(Elf64_Phdr));

  Kernel kernel{
      .entry = {elf.e_entry},
      .header = {.initrd_addr_max = kLowRamEnd.value - 1, .cmdline_size = kMaxCommandLine}};
  bool entry_is_loaded = false;
  for (std::size_t offset = 0; offset < segments.size(); offset += sizeof(Elf64_Phdr)) {
    const auto segment = read<Elf64_Phdr>(segments, offset);
    if (segment.p_type != PT_LOAD || segment.p_memsz == 0) {
      continue;
    }
    const GuestAddress start{segment.p_paddr};
    check_room(memory, start, segment.p_memsz);
    // Refusing overlap also keeps a small file from having RAM filled over and over.
    if (start < kernel.end || segment.p_filesz > segment.p_memsz) {
      fail(ErrorKind::kInvalid, "the kernel's segment at {:#x} overlaps another", start.value);
    }
    place(memory, start, part_of(file, segment.p_offset, segment.p_filesz), "the kernel");
    kernel.end = start + segment.p_memsz;
    entry_is_loaded |= start <= kernel.entry && kernel.entry < kernel.end;
  }
  if (!entry_is_loaded) {
    fail(ErrorKind::kInvalid, "the kernel's entry, {:#x}, is in none of its segments", elf.e_entry);
  }
  return kernel;
}

Kernel load_bzimage(GuestMemory& memory, Contents file) {
  // The header ends where the jump at its start lands. An older kernel has code after that.
  const std::size_t header_end =
      kSetupMagicOffset + read<std::uint8_t>(file, kSetupMagicOffset - 1);
  const std::size_t header_size = std::min(header_end - kSetupHeaderOffset, sizeof(setup_header));
  setup_header header{};
  std::memcpy(&header, part_of(file, kSetupHeaderOffset, header_size).data(), header_size);
  if (header.version < kFirst64BitProtocol || (header.xloadflags & XLF_KERNEL_64) == 0) {
    fail(ErrorKind::kInvalid, "the kernel is a bzImage with no 64-bit entry");
  }
  header.setup_data = 0;

  const std::size_t setup_size =
      (1 + (header.setup_sects == 0 ? 4 : header.setup_sects)) * kSectorSize;
  // syssize counts units of 16 bytes, and the last one need not be whole.
  part_of(file, setup_size, std::max(std::uint64_t{header.syssize} * 16, kEntry64Offset + 16) - 15);
  const Contents code = file.subspan(setup_size);
  const GuestAddress start{header.pref_address};
  const std::uint64_t size = std::max(std::uint64_t{header.init_size}, code.size());
  check_room(memory, start, size);
  place(memory, start, code, "the kernel");
  return {.entry = start + kEntry64Offset, .end = start + size, .header = header};
}

void load_initrd(GuestMemory& memory, Contents initrd, Kernel& kernel) {
  const std::uint64_t top =
      std::min(memory.regions().front().size, std::uint64_t{kernel.header.initrd_addr_max} + 1);
  const GuestAddress start{(top - std::min(top, initrd.size())) / base::kPageSize *
                           base::kPageSize};
  if (start < kernel.end) {
    fail(ErrorKind::kInvalid, "the initrd ({} bytes) does not fit in memory above the kernel",
         initrd.size());
  }
  place(memory, start, initrd, "the initrd");
  kernel.header.ramdisk_image = start.value;
  kernel.header.ramdisk_size = initrd.size();
}

void load_command_line(GuestMemory& memory, std::string_view text, Kernel& kernel) {
  const std::uint32_t limit = std::min(std::uint32_t{kernel.header.cmdline_size}, kMaxCommandLine);
  if (text.size() > limit) {
    fail(ErrorKind::kInvalid, "the kernel's command line has {} bytes, and the limit is {}",
         text.size(), limit);
  }
  if (text.contains('\0')) {
    fail(ErrorKind::kInvalid, "the kernel's command line cannot hold a NUL character");
  }
  place(memory, kCommandLine, base::bytes_in(text), "the command line");
  kernel.header.cmd_line_ptr = kCommandLine.value;
}

void describe_memory(const GuestMemory& memory, boot_params& parameters) {
  const auto add = [&](GuestAddress start, GuestAddress end, std::uint32_t type) {
    parameters.e820_table[parameters.e820_entries++] = {
        .addr = start.value, .size = end.value - start.value, .type = type};
  };
  add({}, kConventionalRamEnd, kE820Ram);
  add(kConventionalRamEnd, kExtendedRam, kE820Reserved);
  for (const auto& [start, size] : memory.regions()) {
    add(std::max(start, kExtendedRam), start + size, kE820Ram);
  }
}

}  // namespace

GuestAddress load_kernel(GuestMemory& memory, const BootFiles& files) {
  const bool is_elf = has_magic(files.kernel, 0, ELFMAG);
  if (!is_elf && !has_magic(files.kernel, kSetupMagicOffset, kSetupMagic)) {
    fail(ErrorKind::kInvalid, "the kernel is neither an ELF file (vmlinux) nor a bzImage");
  }
  Kernel kernel = is_elf ? load_elf(memory, files.kernel) : load_bzimage(memory, files.kernel);
  kernel.header.type_of_loader = kUnknownLoader;
  load_command_line(memory, files.command_line, kernel);
  if (!files.initrd.empty()) {
    load_initrd(memory, files.initrd, kernel);
  }

  boot_params parameters{};
  parameters.hdr = kernel.header;
  parameters.acpi_rsdp_addr = kAcpiTables.value;
  describe_memory(memory, parameters);
  place(memory, kBootParameters, base::bytes_of(parameters), "the boot parameters");
  return kernel.entry;
}

void place(GuestMemory& memory, GuestAddress start, Contents bytes, std::string_view what) {
  const auto target = memory.writable_slice(start, bytes.size());
  if (!target) {
    fail(ErrorKind::kInvalid, "memory is too small for {}", what);
  }
  // GCC 12's ranges::copy would go a byte at a time.
  std::copy_n(bytes.data(), bytes.size(), target->data());
}

}  // namespace mayfly::vmm::x86
