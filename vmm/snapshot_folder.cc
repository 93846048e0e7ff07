#include "vmm/snapshot_folder.h"

#include <sys/stat.h>

#include <cstdlib>
#include <vector>

#include "base/error.h"

namespace mayfly::vmm {
namespace {

/// A FIFO in the folder would otherwise hold us until something wrote to it.
base::Fd open_part(const std::string& path) {
  base::Fd file = base::open_file(path, O_RDONLY | O_NONBLOCK);
  base::check(::fcntl(file.get(), F_SETFL, 0), "cannot open {}", path);
  return file;
}

/// "name", "name.1", "name.2" and so on, for as long as they exist.
std::vector<base::Fd> open_layers(const std::string& first, const Verifier& verifier) {
  std::vector<base::Fd> layers;
  struct stat status{};
  for (std::string path = first; ::stat(path.c_str(), &status) == 0;
       path = fmt::format("{}.{}", first, layers.size())) {
    layers.push_back(open_part(path));
    verifier.verify_layer(layers.back(), path);
  }
  return layers;
}

base::Fd make_private_layer() {
  const char* folder = std::getenv("TMPDIR");
  base::Fd file(::open(folder != nullptr ? folder : "/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  return file ? std::move(file) : base::make_memory_file("private-layer");
}

}  // namespace

OpenSnapshot open_snapshot_folder(const std::string& folder, const Verifier& verifier) {
  SavedState state = read_saved_state(open_part(folder + "/state"));
  RestoreConfig config{.memory_layers = open_layers(folder + "/memory", verifier),
                       .new_generation = true};
  if (config.memory_layers.empty()) {
    base::fail_errno("cannot open {}/memory", folder);
  }

  auto& drives = config.backends.drives;
  for (const base::Value& drive : state.devices["drives"].items()) {
    const std::string suffix = drives.empty() ? "" : fmt::format("-{}", drives.size());
    const bool read_only = drive["read_only"].boolean();
    const std::string image = fmt::format("{}/image{}", folder, suffix);
    drives.push_back({.image = open_part(image),
                      .layers = open_layers(fmt::format("{}/disk{}", folder, suffix), verifier),
                      .private_layer = read_only ? base::Fd() : make_private_layer(),
                      .read_only = read_only});
    if (!drives.back().layers.empty()) {
      verifier.verify_image(drives.back().image, drives.back().layers.front(), image);
    }
  }
  return {.state = std::move(state), .config = std::move(config)};
}

}  // namespace mayfly::vmm
