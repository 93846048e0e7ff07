// The built-in templates, as share/mayfly/templates describes them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/store/folders.h"
#include "base/units.h"

namespace mayfly::agent {

inline constexpr const char* kDefaultTemplate = "code-interpreter";

struct Definition {
  std::string name;
  std::uint32_t vcpus = 1;
  std::uint64_t memory_bytes = 0;
  /// The modules that the warm interpreter imports.
  std::vector<std::string> preload;

  /// A template is baked once for each size of memory.
  std::string id() const { return name + "-" + std::to_string(memory_bytes / base::kMiB); }
};

/// In order of name.
std::vector<Definition> read_catalog(const Path& folder = share_folder() / "templates");

}  // namespace mayfly::agent
