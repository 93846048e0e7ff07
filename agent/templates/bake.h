// Boots a template, warms it up and saves it as a snapshot.
#pragma once

#include "agent/launcher/launcher.h"
#include "agent/templates/recipes.h"
#include "agent/templates/template.h"

namespace mayfly::agent {

inline constexpr const char* kStateFile = "state";
inline constexpr const char* kMemoryFile = "memory";
inline constexpr const char* kDiskFile = "disk";

/// Makes source.snapshot_folder, whole or not at all. If another agent gets there first, its stays.
Task<> bake(const Template& source, Launcher& launcher, const Progress& progress);

}  // namespace mayfly::agent
