// Boots a template, warms it up and saves it as a snapshot.
#pragma once

#include "agent/runtime/launcher.h"
#include "agent/templates/recipes.h"
#include "agent/templates/template.h"
#include "protocol/guest.h"

namespace mayfly::agent {

inline constexpr const char* kStateFile = "state";
inline constexpr const char* kMemoryFile = "memory";
inline constexpr const char* kDiskFile = "disk";

/// In the name of a folder that is being baked into.
inline constexpr std::string_view kDraftMark = ".draft-";

bool is_abandoned_bake(const Path& draft);

struct Baking {
  std::string name;
  protocol::control::Boot boot;
  protocol::guest::Prepare prepare;
  /// New files. The first becomes the private layer of the drive in `boot`.
  Path disk;
  Path state;
  Path memory;
  /// If `disk` will be the oldest layer of its drive.
  std::optional<std::uint64_t> image_checksum;
};

/// When it returns, the files have checksums and are synced, and no process has them open.
Task<> bake(Baking baking, Launcher& launcher, const Checksummer& checksummer,
            const Progress& progress);

/// Makes source.snapshot_folder, whole or not at all. If another agent gets there first, its stays.
Task<> bake(const Template& source, Launcher& launcher, const Checksummer& checksummer,
            const Progress& progress);

}  // namespace mayfly::agent
