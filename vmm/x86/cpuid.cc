#include "vmm/x86/cpuid.h"

#include <cpuid.h>

#include <algorithm>
#include <array>
#include <bit>
#include <ranges>
#include <span>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/error.h"
#include "vmm/kvm.h"

namespace mayfly::vmm::x86 {
namespace {

using Entry = kvm_cpuid_entry2;

/// kvm_cpuid2, with room for its entries.
struct CpuidBuffer {
  std::uint32_t count;
  std::uint32_t padding;
  std::array<Entry, kMaxCpuidEntries> entries;
};

enum Leaf : std::uint32_t {
  kVendor = 0,
  kBasicFeatures = 1,
  kIntelCaches = 4,
  kIntelPmu = 0xa,
  kTopology = 0xb,
  kSgx = 0x12,
  kProcessorTrace = 0x14,
  kTopologyV2 = 0x1f,
  kFirstBrand = 0x8000'0002,
  kLastBrand = 0x8000'0004,
  kAmdSizes = 0x8000'0008,
  kSvm = 0x8000'000a,
  kAmdCaches = 0x8000'001d,
  kAmdTopology = 0x8000'001e,
  kAmdEncryption = 0x8000'001f,
  kAmdPmu = 0x8000'0022,
};

constexpr std::array kHiddenLeaves = {kIntelPmu, kSgx,           kProcessorTrace,
                                      kSvm,      kAmdEncryption, kAmdPmu};

constexpr std::uint32_t kTscDeadline = 1U << 24;  // In leaf 1's ecx.
constexpr std::uint32_t kHypervisor = 1U << 31;   // In leaf 1's ecx.
constexpr std::uint32_t kManyCores = 1U << 28;    // In leaf 1's edx.

/// A register whose bits are features. `names` has a word for each bit, from bit 0, mostly as in
/// /proc/cpuinfo. "-" has no name, "!name" is hidden from guests, "~name" is kept only by
/// restored guests that have seen it, and "?name" is not one that a guest comes to depend on.
struct FeatureRegister {
  std::uint32_t leaf;
  std::uint32_t subleaf;
  std::uint32_t Entry::* field;
  std::string_view names;
};

// Hiding AMX keeps the XSAVE area within kvm_xsave. CET and FRED have registers that the ioctls we
// use do not reach. Asynchronous page faults would leave a guest waiting on work that is not in its
// snapshot. Intel has dropped MPX and TSX from newer CPUs, or turns them off in microcode, and
// WAITPKG comes and goes with the model, so a guest that saw them could not move to a newer host.
constexpr auto kFeatureRegisters = std::to_array<FeatureRegister>({
    {1, 0, &Entry::ecx,
     "sse3 pclmulqdq !dtes64 !monitor !ds_cpl !vmx !smx est tm2 ssse3 cid sdbg fma cx16 xtpr !pdcm "
     "- pcid dca sse4_1 sse4_2 x2apic movbe popcnt tsc_deadline_timer aes xsave ?osxsave avx f16c "
     "rdrand hypervisor"},
    {1, 0, &Entry::edx,
     "fpu vme de pse tsc msr pae mce cx8 apic - sep mtrr pge mca cmov pat pse36 pn clflush - !dts "
     "acpi mmx fxsr sse sse2 ss ?ht tm ia64 pbe"},
    {7, 0, &Entry::ebx,
     "fsgsbase tsc_adjust !sgx bmi1 ~hle avx2 ?fdp_excptn_only smep bmi2 erms invpcid ~rtm cqm "
     "?zero_fcs_fds ~mpx rdt_a avx512f avx512dq rdseed adx smap avx512ifma - clflushopt clwb "
     "!intel_pt avx512pf avx512er avx512cd sha_ni avx512bw avx512vl"},
    {7, 0, &Entry::ecx,
     "- avx512vbmi umip pku ?ospke ~waitpkg avx512_vbmi2 !shstk gfni vaes vpclmulqdq avx512_vnni "
     "avx512_bitalg tme avx512_vpopcntdq - la57 - - - - - rdpid - bus_lock_detect cldemote - "
     "movdiri movdir64b enqcmd !sgx_lc pks"},
    {7, 0, &Entry::edx,
     "- - avx512_4vnniw avx512_4fmaps fsrm - - - avx512_vp2intersect srbds_ctrl md_clear - - - "
     "serialize - ~tsxldtrk - pconfig !arch_lbr !ibt - !amx_bf16 avx512_fp16 !amx_tile !amx_int8 "
     "spec_ctrl intel_stibp flush_l1d arch_capabilities core_capabilities spec_ctrl_ssbd"},
    {7, 1, &Entry::eax,
     "sha512 sm3 sm4 - avx_vnni avx512_bf16 lass cmpccxadd !arch_perfmon_ext - fzrm fsrs fsrc - - "
     "- - !fred lkgs wrmsrns - !amx_fp16 - avx_ifma - - lam"},
    {7, 1, &Entry::edx,
     "- - - - avx_vnni_int8 avx_ne_convert - - !amx_complex - avx_vnni_int16 - - - prefetchiti - - "
     "- - avx10 - apx"},
    {7, 2, &Entry::edx, "intel_psfd ipred_ctrl rrsba_ctrl ddpd_u bhi_ctrl mcdt_no"},
    {kIntelPmu, 0, &Entry::eax, "arch_perfmon arch_perfmon arch_perfmon"},
    {0xd, 0, &Entry::eax,
     "xsave_x87 xsave_sse xsave_avx ~xsave_bndregs ~xsave_bndcsr xsave_opmask xsave_zmm_hi256 "
     "xsave_hi16_zmm - xsave_pkru - - - - - - - !xsave_tilecfg !xsave_tiledata xsave_apx"},
    {0xd, 1, &Entry::eax, "xsaveopt xsavec xgetbv1 xsaves !xfd"},
    {0xd, 1, &Entry::ecx, "- - - - - - - - - - - !xsave_cet_user !xsave_cet_kernel"},
    {0x4000'0001, 0, &Entry::eax,
     "kvmclock kvm_nop_io_delay - kvmclock2 !kvm_async_pf kvm_steal_time kvm_pv_eoi kvm_pv_unhalt "
     "- kvm_pv_tlb_flush !kvm_async_pf_vmexit kvm_pv_ipi kvm_poll_control kvm_pv_sched_yield "
     "!kvm_async_pf_int - - - - - - - - - kvmclock_stable"},
    {0x8000'0001, 0, &Entry::ecx,
     "lahf_lm ?cmp_legacy !svm extapic cr8_legacy abm sse4a misalignsse 3dnowprefetch osvw !ibs "
     "xop skinit wdt - lwp fma4 tce - nodeid_msr - tbm ?topoext !perfctr_core !perfctr_nb - bpext "
     "ptsc !perfctr_llc !mwaitx"},
    {0x8000'0001, 0, &Entry::edx,
     "- - - - - - - - - - - syscall - - - - - - - mp nx - mmxext - - fxsr_opt pdpe1gb rdtscp - lm "
     "3dnowext 3dnow"},
    {0x8000'0007, 0, &Entry::edx, "- - - - - - - - invariant_tsc"},
    {kAmdSizes, 0, &Entry::ebx,
     "clzero irperf xsaveerptr - rdpru - - - - wbnoinvd - - amd_ibpb - amd_ibrs amd_stibp - "
     "amd_stibp_always_on - - - - - - amd_ssbd virt_ssbd amd_ssb_no - amd_psfd btc_no"},
    {0x8000'0021, 0, &Entry::eax,
     "no_nested_data_bp - lfence_rdtsc - - - null_sel_clr_base - autoibrs"},
});

constexpr std::string_view name_of_bit(const FeatureRegister& features, int bit) {
  std::string_view rest = features.names;
  for (; bit > 0; --bit) {
    const std::size_t space = rest.find(' ');
    if (space == std::string_view::npos) {
      return "-";
    }
    rest.remove_prefix(space + 1);
  }
  return rest.substr(0, rest.find(' '));
}

/// For each feature register, the bits whose names start with `mark`.
consteval auto bits_marked(char mark) {
  std::array<std::uint32_t, kFeatureRegisters.size()> masks{};
  for (std::size_t i = 0; i < masks.size(); ++i) {
    for (int bit = 0; bit < 32; ++bit) {
      masks[i] |= std::uint32_t{name_of_bit(kFeatureRegisters[i], bit).starts_with(mark)} << bit;
    }
  }
  return masks;
}

constexpr auto kHiddenBits = bits_marked('!');
constexpr auto kRetiredBits = bits_marked('~');
constexpr auto kUncheckedBits = bits_marked('?');

/// As KVM looks a leaf up: the first entry that matches.
auto* find(auto& cpuid, std::uint32_t leaf, std::uint32_t subleaf = 0) {
  const auto found = std::ranges::find_if(cpuid, [&](const Entry& entry) {
    return entry.function == leaf &&
           (entry.index == subleaf || (entry.flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX) == 0);
  });
  return found == cpuid.end() ? nullptr : &*found;
}

std::uint32_t value_of(const Cpuid& cpuid, const FeatureRegister& features) {
  const Entry* entry = find(cpuid, features.leaf, features.subleaf);
  return entry == nullptr ? 0 : entry->*features.field;
}

std::string_view name_of_register(std::uint32_t Entry::* field) {
  if (field == &Entry::eax || field == &Entry::ebx) {
    return field == &Entry::eax ? "eax" : "ebx";
  }
  return field == &Entry::ecx ? "ecx" : "edx";
}

void clear_features(Cpuid& cpuid, std::span<const std::uint32_t> masks) {
  for (std::size_t i = 0; i < kFeatureRegisters.size(); ++i) {
    const FeatureRegister& features = kFeatureRegisters[i];
    if (Entry* entry = find(cpuid, features.leaf, features.subleaf)) {
      entry->*features.field &= ~masks[i];
    }
  }
}

/// The features that a guest on `cpuid` may depend on, less those of `except`.
std::string list_features(const Cpuid& cpuid, const Cpuid& except) {
  std::string list;
  for (std::size_t i = 0; i < kFeatureRegisters.size(); ++i) {
    const FeatureRegister& features = kFeatureRegisters[i];
    for (std::uint32_t bits =
             value_of(cpuid, features) & ~value_of(except, features) & ~kUncheckedBits[i];
         bits != 0; bits &= bits - 1) {
      const int bit = std::countr_zero(bits);
      const std::string_view name = name_of_bit(features, bit);
      list += list.empty() ? "" : " ";
      list += name == "-" ? fmt::format("cpuid_{:x}_{}_{}_{}", features.leaf, features.subleaf,
                                        name_of_register(features.field), bit)
                          : std::string(name.substr(name.find_first_not_of("!~")));
    }
  }
  return list;
}

std::string vendor_of(const Cpuid& cpuid) {
  const Entry* entry = find(cpuid, kVendor);
  if (entry == nullptr) {
    return "unknown";
  }
  const std::array words = {entry->ebx, entry->edx, entry->ecx};
  std::string vendor(base::as_text(base::bytes_of(words)));
  std::ranges::replace_if(vendor, [](char c) { return c < ' ' || c > '~'; }, '?');
  return vendor;
}

void set_bits(std::uint32_t& word, int low, int width, std::uint32_t value) {
  const std::uint32_t mask = ((1U << width) - 1) << low;
  word = (word & ~mask) | (value << low & mask);
}

/// Each core has its own first two levels, and all share the rest.
void describe_cache(Entry& cache, std::uint32_t ids) {
  const std::uint32_t level = cache.eax >> 5 & 7;
  if (level == 0) {
    return;
  }
  set_bits(cache.eax, 14, 12, level > 2 ? ids - 1 : 0);
  if (cache.function == kIntelCaches) {
    set_bits(cache.eax, 26, 6, ids - 1);
  }
}

}  // namespace

Cpuid offered_cpuid(const base::Fd& kvm) {
  CpuidBuffer buffer;
  buffer.count = kMaxCpuidEntries;
  ask_kvm(kvm, KVM_GET_SUPPORTED_CPUID, &buffer, "list the CPU's features");
  Cpuid cpuid(buffer.entries.begin(), buffer.entries.begin() + buffer.count);

  std::erase_if(cpuid, [](const Entry& entry) {
    return std::ranges::count(kHiddenLeaves, entry.function) != 0;
  });
  clear_features(cpuid, kHiddenBits);
  // KVM's own local APIC always has the deadline timer, but older kernels do not list it.
  if (Entry* basic = find(cpuid, kBasicFeatures)) {
    basic->ecx |= kTscDeadline | kHypervisor;
  }
  return cpuid;
}

Cpuid cpuid_for_vcpu(Cpuid offered, std::uint32_t index, std::uint32_t count) {
  const std::uint32_t ids = std::bit_ceil(count);
  const std::uint32_t id_bits = std::countr_zero(ids);

  clear_features(offered, kRetiredBits);
  std::erase_if(offered, [](const Entry& entry) {
    return entry.function == kTopology || entry.function == kTopologyV2;
  });
  for (Entry& entry : offered) {
    if (entry.function == kBasicFeatures) {
      set_bits(entry.ebx, 24, 8, index);
      set_bits(entry.ebx, 16, 8, ids);
      entry.edx = count > 1 ? entry.edx | kManyCores : entry.edx & ~kManyCores;
    } else if (entry.function == kIntelCaches || entry.function == kAmdCaches) {
      describe_cache(entry, ids);
    } else if (entry.function == kAmdSizes && vendor_of(offered) != "GenuineIntel") {
      entry.ecx = id_bits << 12 | (count - 1);
    } else if (entry.function == kAmdTopology) {
      entry = {.function = kAmdTopology, .eax = index, .ebx = index};
    } else if (entry.function >= kFirstBrand && entry.function <= kLastBrand) {
      __get_cpuid(entry.function, &entry.eax, &entry.ebx, &entry.ecx, &entry.edx);
    }
  }
  for (const std::uint32_t leaf : {kTopology, kTopologyV2}) {
    const auto add_level = [&](std::uint32_t level, std::uint32_t type, std::uint32_t shift,
                               std::uint32_t cpus) {
      offered.push_back({.function = leaf,
                         .index = level,
                         .flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
                         .eax = shift,
                         .ebx = cpus,
                         .ecx = type << 8 | level,
                         .edx = index});
    };
    add_level(0, 1, 0, 1);            // Threads of a core.
    add_level(1, 2, id_bits, count);  // Cores of the package.
    add_level(2, 0, 0, 0);            // The end.
  }
  return offered;
}

std::string feature_names(const Cpuid& cpuid) {
  return vendor_of(cpuid) + " " + list_features(cpuid, {});
}

void check_cpu_features(const Cpuid& saved, const Cpuid& offered) {
  if (vendor_of(saved) != vendor_of(offered)) {
    base::fail(base::ErrorKind::kConflict,
               "the snapshot was saved on a CPU from {}, and this one is from {}", vendor_of(saved),
               vendor_of(offered));
  }
  const std::string missing = list_features(saved, offered);
  if (!missing.empty()) {
    base::fail(base::ErrorKind::kConflict,
               "the snapshot needs CPU features that this host does not offer: {}", missing);
  }
}

void set_cpuid(const base::Fd& vcpu, const Cpuid& cpuid) {
  CpuidBuffer buffer;
  if (cpuid.size() > buffer.entries.size()) {
    base::fail(base::ErrorKind::kInvalid, "a vCPU has more than {} CPUID leaves", kMaxCpuidEntries);
  }
  buffer.count = cpuid.size();
  buffer.padding = 0;
  std::ranges::copy(cpuid, buffer.entries.begin());
  ask_kvm(vcpu, KVM_SET_CPUID2, &buffer, "set a vCPU's features");
}

}  // namespace mayfly::vmm::x86
