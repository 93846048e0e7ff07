// Boots a template, warms it up, saves it as a snapshot and finds the snapshot's working sets.
#pragma once

#include "agent/runtime/runtime.h"
#include "agent/store/file_jobs.h"
#include "agent/templates/recipes.h"
#include "protocol/guest.h"

namespace mayfly::agent {

/// Part of the name of a folder that a bake is still writing.
inline constexpr std::string_view kDraftMark = ".draft-";

bool is_abandoned_bake(const Path& draft);

struct BakeJob {
  VmSpec spec;
  /// What to boot.
  TemplateFiles files;
  protocol::guest::Prepare prepare;
  /// The files to make. `disk` takes what the guest writes, as a layer over those in `files`.
  Path disk;
  Path state;
  Path memory;
  /// Needed if `disk` will be the oldest layer, which holds the checksum of the image.
  std::optional<std::uint64_t> image_checksum;
  /// Empty for a built-in template.
  std::string tenant;
};

/// When it returns, the files have checksums and are synced, and no process has them open.
Task<> bake(BakeJob job, Runtime& runtime, const Checksummer& checksummer,
            const Progress& progress);

}  // namespace mayfly::agent
