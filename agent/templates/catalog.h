// The built-in templates, as share/mayfly/templates describes them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "agent/store/folders.h"
#include "base/file.h"
#include "base/json.h"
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
inline std::vector<Definition> read_catalog(const Path& folder = share_folder() / "templates") {
  std::vector<Definition> catalog;
  for (const Path& file : std::filesystem::directory_iterator(folder)) {
    if (file.extension() == ".json") {
      const auto json = base::Value::parse_json(base::read_file(file, base::kMiB), file.string());
      catalog.push_back({.name = file.stem(),
                         .vcpus = json["vcpus"].integer<std::uint32_t>(1),
                         .memory_bytes = json["memory_mib"].integer<std::uint32_t>(1) * base::kMiB,
                         .preload = json["preload"].strings()});
    }
  }
  std::ranges::sort(catalog, {}, &Definition::name);
  return catalog;
}

}  // namespace mayfly::agent
