// What a guest is told about its CPUs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/fd.h"
#include "vmm/kvm_api.h"

namespace mayfly::vmm::x86 {

using Cpuid = std::vector<kvm_cpuid_entry2>;

/// KVM's limit.
inline constexpr std::size_t kMaxCpuidEntries = 256;

/// What this host can offer, less whatever is attack surface or holds state that we do not save.
Cpuid offered_cpuid(const base::Fd& kvm);

/// The table for one of a new guest's `count` vCPUs. They are cores of one package, with a thread
/// each, and lack the features that would tie the guest to older CPUs.
Cpuid cpuid_for_vcpu(Cpuid offered, std::uint32_t index, std::uint32_t count);

/// The vendor and the features, with spaces between. check_cpu_features() passes if every word for
/// the guest is also among those for the host.
std::string feature_names(const Cpuid& cpuid);

/// Throws kConflict, naming the features, if a guest that saw `saved` cannot run on `offered`.
void check_cpu_features(const Cpuid& saved, const Cpuid& offered);

void set_cpuid(const base::Fd& vcpu, const Cpuid& cpuid);

}  // namespace mayfly::vmm::x86
