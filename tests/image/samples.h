// Makes layers and images, byte for byte, including those that no well-behaved tool would write.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "image/budget.h"

namespace mayfly::image {

class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  ~TempFolder();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

struct TarEntry {
  std::string path;
  std::string contents;
  /// As in a ustar header.
  char type = '0';
  std::string target;
  unsigned mode = 0644;
  std::map<std::string, std::string> pax;
};

using Layer = std::vector<TarEntry>;

TarEntry a_folder(const std::string& path, unsigned mode = 0755);
TarEntry a_symlink(const std::string& path, const std::string& target);
TarEntry a_hard_link(const std::string& path, const std::string& target);
/// In GNU's format 1.0. `parts` are by offset.
TarEntry a_sparse_file(const std::string& path, std::uint64_t size,
                       const std::map<std::uint64_t, std::string>& parts);

std::string tar_of(const Layer& entries);
/// `filter` is "gzip" or "zstd".
std::string compressed(const std::string& bytes, const char* filter);
std::string sha256_of(const std::string& bytes);
void put_file(const std::string& path, const std::string& bytes);

/// Writes a disk in `folder` from the layers' bytes, without skopeo. Returns its path.
std::string disk_of(const TempFolder& folder, const std::vector<std::string>& layers,
                    std::optional<std::uint64_t> size, Budget budget = {});

struct SampleImage {
  /// Plain tars.
  std::vector<std::string> layers;
  std::string config = "{}";
  std::string architecture = "amd64";
  std::string os = "linux";
};

/// Tagged "v1", with layers compressed by `filter`. Returns the manifest's and the layers' digests.
std::vector<std::string> put_oci_layout(const std::string& folder, const SampleImage& image,
                                        const char* filter = "gzip");
void put_docker_archive(const std::string& file, const SampleImage& image);

}  // namespace mayfly::image
