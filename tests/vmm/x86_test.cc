// What a guest is given at boot, checked with no KVM.
#include <asm/bootparam.h>
#include <elf.h>

#include <cstring>
#include <numeric>
#include <random>

#include "base/bytes.h"
#include "base/file.h"
#include "tests/support/errors.h"
#include "tests/vmm/vmm_process.h"
#include "vmm/x86/acpi.h"
#include "vmm/x86/cpuid.h"
#include "vmm/x86/layout.h"
#include "vmm/x86/loader.h"

namespace mayfly::vmm::x86 {
namespace {

using base::ErrorKind;
using base::kGiB;
using base::kMiB;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using tests::fails_with;

template <typename T>
T read_as(std::string_view bytes, std::size_t offset = 0) {
  T value;
  std::memcpy(&value, bytes.substr(offset).data(), sizeof(T));
  return value;
}

struct Elf {
  Elf64_Ehdr header{.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB},
                    .e_machine = EM_X86_64,
                    .e_entry = kMiB + 1,
                    .e_phoff = offsetof(Elf, segments),
                    .e_phentsize = sizeof(Elf64_Phdr),
                    .e_phnum = 2};
  std::array<Elf64_Phdr, 2> segments{{
      {PT_LOAD, 0, offsetof(Elf, text), 0, kMiB, 4, 4096},
      {PT_LOAD, 0, offsetof(Elf, text) + 4, 0, 2 * kMiB, 4, kMiB},
  }};
  std::array<char, 8> text{'c', 'o', 'd', 'e', 'd', 'a', 't', 'a'};
};

struct [[gnu::packed]] BzImage {
  std::array<char, 0x1f1> boot_sector{};
  setup_header header{.setup_sects = 1,
                      .syssize = 64,
                      .jump = 0x6aeb,
                      .header = 0x5372'6448,
                      .version = 0x20f,
                      .initrd_addr_max = 12 * kMiB - 1,
                      .xloadflags = XLF_KERNEL_64,
                      .cmdline_size = 255,
                      .pref_address = 4 * kMiB,
                      .init_size = 4 * kMiB};
  std::array<char, 1024 - 0x1f1 - sizeof(setup_header)> setup{};
  std::array<char, 1024> code{'c', 'o', 'd', 'e'};
};

struct Loaded {
  explicit Loaded(std::span<const std::byte> kernel, std::string_view initrd = "",
                  std::string_view command_line = "", std::uint64_t size = 16 * kMiB)
      : memory(ram_regions(size)),
        entry(load_kernel(memory, {kernel, base::bytes_in(initrd), command_line})),
        boot(read_as<boot_params>(at(kBootParameters.value, sizeof(boot_params)))) {}

  std::string_view at(std::uint64_t address, std::size_t size) const {
    return base::as_text(memory.slice({address}, size).value());
  }

  base::GuestMemory memory;
  GuestAddress entry;
  boot_params boot;
};

template <typename Kernel>
void expect_refusal(const char* text, auto spoil) {
  Kernel kernel;
  spoil(kernel);
  EXPECT_THAT([&] { return Loaded(base::bytes_of(kernel)).entry; },
              fails_with(ErrorKind::kInvalid, text));
}

TEST(Loader, PlacesAnElfKernelAndDescribesMemoryAroundTheHole) {
  const Loaded loaded(base::bytes_of(Elf()), "files", "quiet", 5 * kGiB);
  EXPECT_EQ(loaded.entry.value, kMiB + 1);
  EXPECT_EQ(loaded.at(kMiB, 4), "code");
  EXPECT_EQ(loaded.at(2 * kMiB, 4), "data");
  EXPECT_STREQ(loaded.at(loaded.boot.hdr.cmd_line_ptr, 6).data(), "quiet");
  EXPECT_EQ(loaded.at(loaded.boot.hdr.ramdisk_image, loaded.boot.hdr.ramdisk_size), "files");
  std::string map;
  for (int i = 0; i < loaded.boot.e820_entries; ++i) {
    const boot_e820_entry entry = loaded.boot.e820_table[i];
    map += fmt::format("{:x}+{:x}={} ", +entry.addr, +entry.size, +entry.type);
  }
  EXPECT_EQ(map, "0+9fc00=1 9fc00+60400=2 100000+bff00000=1 100000000+80000000=1 ");
}

TEST(Loader, PlacesABzImageAndItsInitrdWhereItsHeaderAsks) {
  const Loaded loaded(base::bytes_of(BzImage()), "files");
  EXPECT_EQ(loaded.entry.value, 4 * kMiB + 0x200);
  EXPECT_EQ(loaded.at(4 * kMiB, 4), "code");
  EXPECT_EQ(+loaded.boot.hdr.version, 0x20f);
  EXPECT_EQ(+loaded.boot.hdr.ramdisk_image, 12 * kMiB - 4096);
}

TEST(Loader, SaysWhatIsWrongWithAKernel) {
  expect_refusal<Elf>("neither an ELF", [](Elf& k) { k.header.e_ident[0] = 0x1f; });
  expect_refusal<Elf>("not a program for x86-64", [](Elf& k) { k.header.e_machine = EM_AARCH64; });
  expect_refusal<Elf>("truncated", [](Elf& k) { k.header.e_phoff = -8; });
  expect_refusal<Elf>("truncated", [](Elf& k) { k.segments[1].p_filesz = 5; });
  expect_refusal<Elf>("in none of its segments", [](Elf& k) { k.header.e_entry = 8 * kMiB; });
  expect_refusal<Elf>("overlaps", [](Elf& k) { k.segments[1].p_paddr = kMiB + 8; });
  expect_refusal<Elf>("outside 1 MiB to 3 GiB", [](Elf& k) { k.segments[0].p_paddr = 0x7000; });
  expect_refusal<Elf>("outside 1 MiB to 3 GiB", [](Elf& k) { k.segments[1].p_memsz = -1; });
  expect_refusal<Elf>("at least 34 MiB", [](Elf& k) { k.segments[1].p_memsz = 32 * kMiB; });
  expect_refusal<BzImage>("no 64-bit entry", [](BzImage& k) { k.header.xloadflags = 0; });
  expect_refusal<BzImage>("no 64-bit entry", [](BzImage& k) { k.header.jump = 0x00eb; });
  expect_refusal<BzImage>("truncated", [](BzImage& k) { k.header.syssize = 65; });
  expect_refusal<BzImage>("truncated", [](BzImage& k) { k.header.setup_sects = 9; });
  expect_refusal<BzImage>("at least 20 MiB", [](BzImage& k) { k.header.init_size = 16 * kMiB; });
}

TEST(Loader, RefusesAnInitrdOrACommandLineThatDoesNotFit) {
  const auto loading = [](std::string initrd, std::string command_line) {
    return [=] { return Loaded(base::bytes_of(BzImage()), initrd, command_line).entry; };
  };
  EXPECT_NO_THROW(loading(std::string(4 * kMiB, 'x'), std::string(255, 'x'))());
  EXPECT_THAT(loading(std::string(4 * kMiB + 1, 'x'), ""),
              fails_with(ErrorKind::kInvalid, "initrd"));
  EXPECT_THAT(loading("", std::string(256, 'x')), fails_with(ErrorKind::kInvalid, "limit is 255"));
  EXPECT_THAT(loading("", std::string(1, '\0')), fails_with(ErrorKind::kInvalid, "NUL"));
}

TEST(Loader, ADamagedKernelIsRefusedOrEntersInsideRam) {
  std::mt19937 random(1);
  for (int round = 0; round < 4000; ++round) {
    std::string kernel(round % 2 == 0 ? base::as_text(base::bytes_of(Elf()))
                                      : base::as_text(base::bytes_of(BzImage())));
    const std::size_t header = round % 2 == 0 ? 0 : 0x1f1;
    for (int change = 0; change < 3; ++change) {
      kernel[header + random() % sizeof(Elf)] = char(random());
    }
    kernel.resize(round % 5 == 0 ? random() % kernel.size() : kernel.size());
    try {
      const Loaded loaded(base::bytes_in(kernel), "files");
      EXPECT_TRUE(loaded.memory.slice(loaded.entry, 1));
    } catch (const base::Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::kInvalid);
    }
  }
}

/// What ACPICA's disassembler makes of a table.
std::string disassemble(std::string_view table) {
  const base::Fd input = tests::file_with(table);
  base::Pipe output = base::make_pipe();
  const char* script =
      "d=$(mktemp -d) && cd \"$d\" && cat >t.dat && iasl -d t.dat && cat t.dsl; rm -r \"$d\"";
  base::Process iasl({.argv = {"sh", "-c", script},
                      .descriptors = {input.get(), output.writer.get(), output.writer.get()}});
  output.writer = {};
  const std::string text = tests::Lines(std::move(output.reader)).rest();
  EXPECT_THAT(text, Not(ContainsRegex("Error|Warning|Incorrect|Invalid|\\*\\*\\*\\*")));
  return text;
}

std::size_t occurrences(std::string_view text, std::string_view word) {
  const std::size_t at = text.find(word);
  return at == std::string_view::npos ? 0 : 1 + occurrences(text.substr(at + 1), word);
}

TEST(Acpi, IaslReadsTheLargestMachine) {
  const std::string image = build_acpi_tables(32, kMaxVirtioDevices);
  const auto table_at = [&](std::string_view from, std::size_t offset) {
    const auto rest =
        std::string_view(image).substr(read_as<std::uint64_t>(from, offset) - kAcpiTables.value);
    return rest.substr(0, read_as<std::uint32_t>(rest, 4));
  };
  EXPECT_TRUE(image.starts_with("RSD PTR "));
  EXPECT_EQ(std::accumulate(&image[0], &image[20], 0) % 256, 0);
  EXPECT_EQ(std::accumulate(&image[0], &image[36], 0) % 256, 0);

  const std::string_view xsdt = table_at(image, 24);
  EXPECT_THAT(disassemble(xsdt), HasSubstr("Extended System Description Table"));
  const std::string fadt = disassemble(table_at(xsdt, 36));
  EXPECT_THAT(fadt, HasSubstr("Hardware Reduced (V5) : 1"));
  EXPECT_THAT(fadt, ContainsRegex("Reset Register :[^V]*0601[^V]*Value to cause reset : 01"));
  EXPECT_THAT(fadt, ContainsRegex("Sleep Control Register :.*0600.*Sleep Status Register"));
  const std::string madt = disassemble(table_at(xsdt, 44));
  EXPECT_EQ(occurrences(madt, "Processor Enabled : 1"), 32);
  EXPECT_THAT(madt, HasSubstr("Address : FEC00000"));
  const std::string dsdt = disassemble(table_at(table_at(xsdt, 36), 140));
  EXPECT_EQ(occurrences(dsdt, "Name (_HID, \"LNRO0005\""), 19);
  EXPECT_THAT(dsdt, ContainsRegex("PNP0501.*0x03F8.*VR18.*0xD0012000.*Edge.*0x00000017.*_S5"));
  EXPECT_THAT(dsdt, ContainsRegex("VMGENCTR.*ADDR.*0x000DFFF0.*ACPI0013.*0x00000003.*_EVT.*"
                                  "Notify .VGEN, 0x80"));
}

Cpuid cpu_of(std::string_view vendor) {
  constexpr std::uint32_t kIndexed = KVM_CPUID_FLAG_SIGNIFCANT_INDEX;
  const auto word = [&](std::size_t offset) { return read_as<std::uint32_t>(vendor, offset); };
  const std::uint32_t caches = vendor == "GenuineIntel" ? 4 : 0x8000'001d;
  return {{.function = 0, .eax = 0x1f, .ebx = word(0), .ecx = word(8), .edx = word(4)},
          {.function = 1, .ebx = 0x7780'0800},
          {.function = 7, .flags = kIndexed},
          {.function = 0xb, .flags = kIndexed, .eax = 1, .ebx = 2},
          {.function = caches, .index = 0, .flags = kIndexed, .eax = 0x4000 | 1 << 5 | 1},
          {.function = caches, .index = 1, .flags = kIndexed, .eax = 3 << 5 | 3},
          {.function = 0x8000'0008},
          {.function = 0x8000'001e, .ebx = 0x100}};
}

kvm_cpuid_entry2& leaf(Cpuid& cpuid, std::uint32_t function, std::uint32_t index = 0) {
  return cpuid.at(std::ranges::find_if(cpuid,
                                       [&](const auto& entry) {
                                         return entry.function == function && entry.index == index;
                                       }) -
                  cpuid.begin());
}

TEST(Cpuid, TheFifthOfSixVcpusIsACoreOfOnePackage) {
  Cpuid intel = cpuid_for_vcpu(cpu_of("GenuineIntel"), 4, 6);
  EXPECT_EQ(leaf(intel, 1).ebx, 0x0408'0800);
  EXPECT_EQ(leaf(intel, 1).edx, 1 << 28);
  EXPECT_EQ(leaf(intel, 4, 0).eax >> 14, 7 << 12);
  EXPECT_EQ(leaf(intel, 4, 1).eax >> 14, 7 << 12 | 7);
  EXPECT_EQ(leaf(intel, 0x8000'0008).ecx, 0);
  for (const std::uint32_t topology : {0xb, 0x1f}) {
    EXPECT_EQ(leaf(intel, topology, 0).ebx, 1);
    EXPECT_EQ(leaf(intel, topology, 1).eax, 3);
    EXPECT_EQ(leaf(intel, topology, 1).ebx, 6);
    EXPECT_EQ(leaf(intel, topology, 2).edx, 4);
  }
  Cpuid amd = cpuid_for_vcpu(cpu_of("AuthenticAMD"), 4, 6);
  EXPECT_EQ(leaf(amd, 0x8000'0008).ecx, 0x3005);
  EXPECT_EQ(leaf(amd, 0x8000'001d, 1).eax >> 14, 7);
  EXPECT_EQ(leaf(amd, 0x8000'001e).ebx, 4);
}

TEST(Cpuid, ASnapshotThatNeedsMoreThanTheHostHasIsRefusedByName) {
  const Cpuid host = cpu_of("GenuineIntel");
  Cpuid saved = cpuid_for_vcpu(host, 0, 2);
  EXPECT_NO_THROW(check_cpu_features(saved, host));
  leaf(saved, 1).ecx |= 1 << 16 | 1 << 28;
  leaf(saved, 7).ebx |= 1 << 16 | 1U << 31;
  leaf(saved, 7).edx |= 1 << 24;
  EXPECT_NO_THROW(check_cpu_features(host, saved));
  EXPECT_THAT([&] { check_cpu_features(saved, host); },
              fails_with(ErrorKind::kConflict, ": cpuid_1_0_ecx_16 avx avx512f avx512vl amx_tile"));
  EXPECT_THAT([&] { check_cpu_features(cpu_of("AuthenticAMD"), host); },
              fails_with(ErrorKind::kConflict, "from AuthenticAMD"));
}

TEST(Cpuid, ANewGuestSeesNoMpxTsxOrWaitpkgButAnOldOneKeepsThemWhereTheCpuHasThem) {
  Cpuid newer = cpu_of("GenuineIntel");
  newer.push_back({.function = 0xd, .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX, .eax = 0b111});
  leaf(newer, 7).ebx = 1 << 5;
  Cpuid older = newer;
  leaf(older, 7).ebx |= 1 << 4 | 1 << 11 | 1 << 14;
  leaf(older, 7).ecx |= 1 << 5;
  leaf(older, 7).edx |= 1 << 16;
  leaf(older, 0xd).eax |= 0b11000;

  const Cpuid new_guest = cpuid_for_vcpu(older, 0, 1);
  EXPECT_EQ(feature_names(new_guest), "GenuineIntel avx2 xsave_x87 xsave_sse xsave_avx");
  EXPECT_NO_THROW(check_cpu_features(new_guest, newer));
  const Cpuid& old_guest = older;
  EXPECT_NO_THROW(check_cpu_features(old_guest, older));
  EXPECT_THAT([&] { check_cpu_features(old_guest, newer); },
              fails_with(ErrorKind::kConflict,
                         ": hle rtm mpx waitpkg tsxldtrk xsave_bndregs xsave_bndcsr"));
}

}  // namespace
}  // namespace mayfly::vmm::x86
