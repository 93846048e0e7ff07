// Kernels with plausible headers and arbitrary fields.
#include <asm/bootparam.h>
#include <elf.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/units.h"
#include "fuzz/input.h"
#include "vmm/x86/loader.h"

namespace mayfly::fuzz {
namespace {

using base::kMiB;

std::string elf(Input& input) {
  const auto count = static_cast<Elf64_Half>(input.below(5));
  const Elf64_Ehdr header{.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB},
                          .e_machine = EM_X86_64,
                          .e_entry = input.mostly(kMiB),
                          .e_phoff = input.mostly(sizeof(Elf64_Ehdr)),
                          .e_phentsize = sizeof(Elf64_Phdr),
                          .e_phnum = count};
  std::string file(base::as_text(base::bytes_of(header)));
  for (unsigned i = 0; i < count; ++i) {
    file += base::as_text(base::bytes_of(Elf64_Phdr{.p_type = PT_LOAD,
                                                    .p_offset = input.mostly_below(64),
                                                    .p_paddr = input.mostly((1 + i) * kMiB),
                                                    .p_filesz = input.mostly_below(64),
                                                    .p_memsz = input.mostly(4096)}));
  }
  return file;
}

std::string bzimage(Input& input) {
  const setup_header header{.setup_sects = static_cast<std::uint8_t>(input.mostly(1)),
                            .syssize = static_cast<std::uint32_t>(input.mostly(64)),
                            .jump = static_cast<std::uint16_t>(input.mostly(0x6aeb)),
                            .header = 0x53726448,  // "HdrS"
                            .version = static_cast<std::uint16_t>(input.mostly(0x020f)),
                            .initrd_addr_max = static_cast<std::uint32_t>(input.mostly(~0U)),
                            .xloadflags = XLF_KERNEL_64,
                            .cmdline_size = static_cast<std::uint32_t>(input.mostly(2047)),
                            .pref_address = input.mostly(kMiB),
                            .init_size = static_cast<std::uint32_t>(input.mostly(kMiB))};
  std::string file(offsetof(boot_params, hdr), '\0');
  file += base::as_text(base::bytes_of(header));
  file.resize(input.mostly(2048) % 8192);
  return file;
}

}  // namespace

void fuzz(Input& input) {
  base::GuestMemory memory({{{0}, (1 + input.below(6)) * kMiB}, {{4 * base::kGiB}, kMiB}});
  std::string file = input.flag() ? elf(input) : bzimage(input);
  input.damage(file);
  // Unlike a string, this has no spare byte at its end to hide an overrun.
  const std::vector<char> kernel(file.begin(), file.end());
  const std::string initrd(input.below(3 * base::kPageSize), 'r');
  const std::string command_line = input.bytes(16) + std::string(input.mostly(0) % 4096, ' ');
  try {
    const base::GuestAddress entry = vmm::x86::load_kernel(
        memory, {std::as_bytes(std::span(kernel)), base::bytes_in(initrd), command_line});
    require(memory.slice(entry, 1).has_value(), "the entry is in RAM");
  } catch (const base::Error& error) {
    require(error.kind() == base::ErrorKind::kInvalid, "a bad kernel is called invalid");
  }
}

}  // namespace mayfly::fuzz
