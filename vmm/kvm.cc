#include "vmm/kvm.h"

#include <algorithm>
#include <vector>

#include "base/bytes.h"
#include "base/file.h"
#include "base/units.h"

namespace mayfly::vmm {

using base::kPageSize;

base::Fd open_kvm() {
  base::Fd kvm(::open("/dev/kvm", O_RDWR | O_CLOEXEC));
  if (!kvm) {
    const int code = errno;
    base::fail(base::ErrorKind::kSystem, "cannot open /dev/kvm: {}. {}", base::describe_errno(code),
               code == EACCES ? "Add yourself to the \"kvm\" group."
                              : "This host needs hardware virtualisation, with KVM loaded.");
  }
  return kvm;
}

base::Fd open_kvm_counters(const base::Fd& vcpu) {
  return base::Fd(::ioctl(vcpu.get(), KVM_GET_STATS_FD, 0));
}

void add_kvm_counters(const base::Fd& file, devices::Counters& counters) {
  constexpr std::string_view kWhat = "KVM's statistics";
  if (!file) {
    return;
  }
  kvm_stats_header header{};
  base::read_at(file, 0, base::writable_bytes_of(header), kWhat);
  const std::size_t stride = sizeof(kvm_stats_desc) + header.name_size;
  std::vector<std::byte> descriptions(header.num_desc * stride);
  base::read_at(file, header.desc_offset, descriptions, kWhat);

  for (std::size_t at = 0; at < descriptions.size(); at += stride) {
    const auto& statistic = reinterpret_cast<const kvm_stats_desc&>(descriptions[at]);
    const std::string_view name = static_cast<const char*>(statistic.name);
    if (name.ends_with("exits") || name.starts_with("pf_")) {
      std::uint64_t count = 0;
      base::read_at(file, header.data_offset + statistic.offset, base::writable_bytes_of(count),
                    kWhat);
      counters[fmt::format("kvm.{}", name)] += count;
    }
  }
}

bool map_for_guest(const base::Fd& vcpu, const base::GuestMemory& memory, snapshot::Run run) {
  std::uint64_t offset = 0;
  for (const auto& [start, size] : memory.regions()) {
    const std::uint64_t first = std::max(run.start, offset);
    const std::uint64_t end = std::clamp(run.end(), first, std::max(first, offset + size));
    // KVM counts down what is left.
    kvm_pre_fault_memory range{.gpa = start.value + first - offset, .size = end - first};
    while (range.size > 0) {
      if (::ioctl(vcpu.get(), KVM_PRE_FAULT_MEMORY, &range) < 0) {
        return false;
      }
    }
    offset += size;
  }
  return true;
}

base::Fd create_empty_vm(const base::Fd& kvm) {
  base::Fd vm(ask_kvm(kvm, KVM_CREATE_VM, 0, "create a VM"));
  // With this quirk, removing any slot drops the mappings of all. KVM on AMD with AVIC removes one
  // of its own as the guest starts. Kernels before 6.12 have no choice, and refuse.
  const kvm_enable_cap keep_mappings{.cap = KVM_CAP_DISABLE_QUIRKS2,
                                     .args = {KVM_X86_QUIRK_SLOT_ZAP_ALL}};
  ::ioctl(vm.get(), KVM_ENABLE_CAP, &keep_mappings);
  return vm;
}

Vm::Vm(base::Fd empty, base::GuestMemory& memory, bool log_writes)
    : fd_(std::move(empty)), memory_(memory) {
  kvm_userspace_memory_region slot{
      .flags = log_writes ? std::uint32_t{KVM_MEM_LOG_DIRTY_PAGES} : 0,
      .userspace_addr = reinterpret_cast<std::uintptr_t>(memory.mapping().bytes().data())};
  for (const auto& [start, size] : memory.regions()) {
    slot.guest_phys_addr = start.value;
    slot.memory_size = size;
    ask_kvm(fd_, KVM_SET_USER_MEMORY_REGION, &slot, "give the VM its memory");
    slot.userspace_addr += size;
    ++slot.slot;
  }
}

void Vm::connect_interrupt(const base::Fd& event, std::uint32_t line) const {
  const kvm_irqfd irqfd{.fd = static_cast<std::uint32_t>(event.get()), .gsi = line};
  ask_kvm(fd_, KVM_IRQFD, &irqfd, "connect a device's interrupt");
}

void Vm::pulse_interrupt(std::uint32_t line) const {
  for (const std::uint32_t level : {1, 0}) {
    kvm_irq_level change{};
    change.irq = line;
    change.level = level;
    ask_kvm(fd_, KVM_IRQ_LINE, &change, "raise an interrupt");
  }
}

void Vm::connect_doorbell(const base::Fd& event, base::GuestAddress address) const {
  // With no length, KVM need not decode the instruction that wrote.
  const kvm_ioeventfd ioeventfd{.addr = address.value, .len = 0, .fd = event.get()};
  ask_kvm(fd_, KVM_IOEVENTFD, &ioeventfd, "connect a device's doorbell");
}

void Vm::take_dirty_log(snapshot::PageSet& pages) const {
  kvm_dirty_log log{};
  std::uint64_t first_page = 0;
  for (const auto& region : memory_.regions()) {
    std::vector<std::uint64_t> bitmap((region.size / kPageSize + 63) / 64);
    log.dirty_bitmap = bitmap.data();
    ask_kvm(fd_, KVM_GET_DIRTY_LOG, &log, "list the pages that were written");
    pages.add(bitmap, first_page);
    first_page += region.size / kPageSize;
    ++log.slot;
  }
}

void Vm::clear_dirty_log(snapshot::Run run) const {
  std::vector<std::uint64_t> all(run.size / kPageSize / 64, ~std::uint64_t{0});
  kvm_clear_dirty_log log{};
  while (run.start >= memory_.regions().at(log.slot).size) {
    run.start -= memory_.regions()[log.slot++].size;
  }
  log.first_page = run.start / kPageSize;
  log.num_pages = static_cast<std::uint32_t>(run.size / kPageSize);
  log.dirty_bitmap = all.data();
  ::ioctl(fd_.get(), KVM_CLEAR_DIRTY_LOG, &log);
}

}  // namespace mayfly::vmm
