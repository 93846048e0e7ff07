// The steps from a container image's name to a disk.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "image/budget.h"
#include "image/manifest.h"

namespace mayfly::image {

struct Conversion {
  std::string reference;
  /// The absolute path of an empty folder on the file system of `out`. The caller removes it.
  std::string scratch;
  /// Appears only once it is whole.
  std::string out;
  std::optional<std::uint64_t> disk_bytes;
  Budget budget;
};

Manifest convert(Conversion conversion, const std::function<void(const std::string&)>& report);

}  // namespace mayfly::image
