#include "agent/templates/catalog.h"

#include <algorithm>

#include "base/file.h"
#include "base/json.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

Definition read_definition(const Path& file) {
  const auto json = base::Value::parse_json(base::read_file(file, base::kMiB), file.string());
  return {.name = file.stem(),
          .vcpus = json["vcpus"].integer<std::uint32_t>(1),
          .memory_bytes = json["memory_mib"].integer<std::uint32_t>(1) * base::kMiB,
          .preload = json["preload"].strings()};
}

}  // namespace

std::vector<Definition> read_catalog(const Path& folder) {
  std::vector<Definition> catalog;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".json") {
      catalog.push_back(read_definition(entry.path()));
    }
  }
  std::ranges::sort(catalog, {}, &Definition::name);
  return catalog;
}

}  // namespace mayfly::agent
