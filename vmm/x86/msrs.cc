#include "vmm/x86/msrs.h"

#include <algorithm>
#include <array>

#include "vmm/kvm.h"

namespace mayfly::vmm::x86 {
namespace {

/// kvm_msrs, with room for its entries. KVM takes fewer than 256 at a time.
struct Batch {
  std::uint32_t count;
  std::uint32_t padding;
  std::array<Msr, 128> entries;

  explicit Batch(std::span<const Msr> msrs)
      : count(std::min(msrs.size(), std::tuple_size_v<decltype(entries)>)), padding(0) {
    std::ranges::copy(msrs.first(count), entries.begin());
  }
};

struct Range {
  std::uint32_t first;
  std::uint32_t last;
};

/// State that KVM keeps but leaves out of its list.
constexpr auto kUnlisted = std::to_array<Range>({
    {0x200, 0x20f},  // Variable MTRRs.
    {0x250, 0x250},  // Fixed MTRRs.
    {0x258, 0x259},
    {0x268, 0x26f},
    {kMsrMtrrDefaultType, kMsrMtrrDefaultType},
    {0xda0, 0xda0},  // XSS.
});

/// Listed by KVM, but part of a feature that guests are not offered.
constexpr auto kHidden = std::to_array<Range>({
    {0xc1, 0xc8},                // Intel's PMU.
    {0x186, 0x18d},              //
    {0x309, 0x30f},              //
    {0x345, 0x345},              //
    {0x38d, 0x392},              //
    {0x3f1, 0x3f2},              //
    {0x600, 0x600},              //
    {0x480, 0x493},              // VMX.
    {0x560, 0x58f},              // Processor trace.
    {0x4000'0000, 0x4000'01ff},  // Hyper-V.
    {0xc000'0104, 0xc000'0104},  // SVM.
    {0xc001'0117, 0xc001'0117},  //
    {0xc000'0300, 0xc000'0303},  // AMD's PMU.
    {0xc001'0000, 0xc001'0007},  //
    {0xc001'0200, 0xc001'020b},  //
});

}  // namespace

std::vector<std::uint32_t> msrs_to_save(const base::Fd& kvm) {
  // A kvm_msr_list: the count, then the indexes.
  std::vector<std::uint32_t> list(1024);
  list.front() = list.size() - 1;
  ask_kvm(kvm, KVM_GET_MSR_INDEX_LIST, list.data(), "list the MSRs");
  std::vector<std::uint32_t> indexes(list.begin() + 1, list.begin() + 1 + list.front());

  std::erase_if(indexes, [](std::uint32_t index) {
    return std::ranges::any_of(
        kHidden, [&](Range range) { return range.first <= index && index <= range.last; });
  });
  for (const auto [first, last] : kUnlisted) {
    for (std::uint32_t index = first; index <= last; ++index) {
      if (std::ranges::count(indexes, index) == 0) {
        indexes.push_back(index);
      }
    }
  }
  return indexes;
}

std::vector<Msr> read_msrs(const base::Fd& vcpu, std::span<const std::uint32_t> indexes) {
  std::vector<Msr> wanted;
  for (const std::uint32_t index : indexes) {
    wanted.push_back({.index = index});
  }
  std::vector<Msr> found;
  for (std::span<const Msr> rest = wanted; !rest.empty();) {
    // KVM stops at the first register that it refuses.
    Batch batch(rest);
    const std::uint32_t done = ask_kvm(vcpu, KVM_GET_MSRS, &batch, "read a vCPU's MSRs");
    found.insert(found.end(), batch.entries.begin(), batch.entries.begin() + done);
    rest = rest.subspan(std::min(done + 1, batch.count));
  }
  return found;
}

void write_msrs(const base::Fd& vcpu, std::span<const Msr> msrs) {
  while (!msrs.empty()) {
    const Batch batch(msrs);
    const std::uint32_t done = ask_kvm(vcpu, KVM_SET_MSRS, &batch, "set a vCPU's MSRs");
    if (done < batch.count && msrs[done].data != 0) {
      base::fail(base::ErrorKind::kConflict, "this host's KVM refuses {:#x} in MSR {:#x}",
                 msrs[done].data, msrs[done].index);
    }
    msrs = msrs.subspan(std::min(done + 1, batch.count));
  }
}

}  // namespace mayfly::vmm::x86
