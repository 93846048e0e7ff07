// What a fetched image's manifest and config say.
#pragma once

#include <string>
#include <vector>

namespace mayfly::image {

struct Blob {
  std::string digest;
  std::string file;
};

struct Manifest {
  std::string digest;
  /// From the lowest up.
  std::vector<Blob> layers;
  std::vector<std::string> env;
  std::string user;
  std::string workdir;
};

/// Reads a folder that fetch() made. Refuses an image that is not for Linux on amd64.
Manifest read_manifest(const std::string& folder);

/// The JSON object that the caller of mayfly-image reads.
std::string summary_of(const Manifest& manifest);

}  // namespace mayfly::image
