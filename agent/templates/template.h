// A built-in template that is ready for use.
#pragma once

#include <array>

#include "agent/runtime/vm_source.h"
#include "agent/store/checksums.h"
#include "agent/templates/catalog.h"

namespace mayfly::agent {

struct Template {
  Definition definition;
  VmSpec spec;
  /// They stay open, so clearing the cache does the template no harm.
  std::shared_ptr<const TemplateFiles> files;
  Path image_file;
  /// Differs from one build of the image to the next.
  std::string image_id;
  Path snapshot_folder;
  /// Of the image, the memory and the disk, from before they were verified.
  std::array<FileStamp, 3> stamps;
};

}  // namespace mayfly::agent
