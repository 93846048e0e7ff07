// mayfly-bench-bare STATE MEMORY: the floor under any VMM's restore. It has one thread, no device
// and no jail, trusts its files, and makes only the calls that put a vCPU and its RAM back.
#include "bench/bare.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

namespace mayfly::bench {
namespace {

template <typename Result>
Result must(Result result) {
  if (result == Result(-1)) {
    std::perror("mayfly-bench-bare");
    ::_exit(1);
  }
  return result;
}

void* map(int file, std::size_t size, int flags) {
  return must(::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, file, 0));
}

void restore(const BareState& state, int memory) {
  const int vm = must(::ioctl(must(::open("/dev/kvm", O_RDWR)), KVM_CREATE_VM, 0));
  const kvm_userspace_memory_region slot{.memory_size = state.memory_bytes,
                                         .userspace_addr = reinterpret_cast<std::uintptr_t>(
                                             map(memory, state.memory_bytes, MAP_PRIVATE))};
  must(::ioctl(vm, KVM_SET_USER_MEMORY_REGION, &slot));
  must(::ioctl(vm, KVM_CREATE_IRQCHIP, 0));
  const int vcpu = must(::ioctl(vm, KVM_CREATE_VCPU, 0));
  must(::ioctl(vcpu, KVM_SET_CPUID2, &state.cpuid));
  must(::ioctl(vcpu, KVM_SET_MP_STATE, &state.mp_state));
  must(::ioctl(vcpu, KVM_SET_REGS, &state.registers));
  must(::ioctl(vcpu, KVM_SET_SREGS, &state.special_registers));
  must(::ioctl(vcpu, KVM_SET_XSAVE, &state.xsave));
  must(::ioctl(vcpu, KVM_SET_XCRS, &state.xcrs));
  must(::ioctl(vcpu, KVM_SET_LAPIC, &state.local_apic));
  must(::ioctl(vcpu, KVM_SET_MSRS, &state.msrs));
  must(::ioctl(vcpu, KVM_SET_VCPU_EVENTS, &state.events));
  must(::ioctl(vcpu, KVM_KVMCLOCK_CTRL, 0));
  for (const kvm_irqchip& chip : state.interrupt_chips) {
    must(::ioctl(vm, KVM_SET_IRQCHIP, &chip));
  }
  must(::ioctl(vm, KVM_SET_CLOCK, &state.clock));

  // A port's data is on the page after the struct.
  const auto* run = static_cast<const kvm_run*>(map(vcpu, 8192, MAP_SHARED));
  while (must(::ioctl(vcpu, KVM_RUN, 0)) == 0 && run->exit_reason == KVM_EXIT_IO) {
    must(::write(STDOUT_FILENO, reinterpret_cast<const char*>(run) + run->io.data_offset, 1));
  }
}

}  // namespace
}  // namespace mayfly::bench

int main(int count, char** arguments) {
  using namespace mayfly::bench;
  if (count != 3) {
    std::fputs("mayfly-bench-bare is a part of mayfly bench\n", stderr);
    return 2;
  }
  const void* state = map(must(::open(arguments[1], O_RDONLY)), sizeof(BareState), MAP_PRIVATE);
  restore(*static_cast<const BareState*>(state), must(::open(arguments[2], O_RDONLY)));
  return 1;
}
