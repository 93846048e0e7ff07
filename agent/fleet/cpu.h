// Decides which hosts can run a saved guest, by the CPU features that the guest can see.
#pragma once

#include <set>
#include <string>

#include "agent/store/folders.h"
#include "base/fd.h"

namespace mayfly::agent::fleet {

/// The vendor and the features, by mayfly-vmm's names for them.
using CpuFeatures = std::set<std::string>;

/// What this host can give a guest, and a word for its CPU's model.
CpuFeatures offered_cpu_features(const std::string& listed_by_vmm);

/// What the guest in a state file needs, if it runs on a host that offers `here`. A state that does
/// not say may need all of that.
CpuFeatures needed_cpu_features(const base::Fd& state, const CpuFeatures& here);

/// False if nothing is known of the needs.
bool satisfies(const CpuFeatures& offered, const CpuFeatures& needed);

}  // namespace mayfly::agent::fleet
