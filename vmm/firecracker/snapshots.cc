#include "vmm/firecracker/snapshots.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "base/random.h"
#include "snapshot/layer.h"
#include "vmm/firecracker/files.h"

namespace mayfly::vmm::firecracker {
namespace {

using base::ErrorKind;

// std::filesystem would bring iostreams, and their initialisers, into the start of every VM.

/// With its last slash, if it has one.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }
std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

/// Absolute, and with links followed, so that two names for one place compare equal.
std::string resolved(const std::string& path) {
  std::array<char, PATH_MAX> real;
  if (::realpath(path.c_str(), real.data()) != nullptr) {
    return real.data();
  }
  if (errno != ENOENT || ::realpath((folder_of(path) + ".").c_str(), real.data()) == nullptr) {
    base::fail_errno("cannot find the folder of {}", path);
  }
  const std::string folder = real.data();
  return (folder == "/" ? "" : folder) + "/" + name_of(path);
}

/// The way from `folder` to `path`, both of them resolved.
std::string relative(const std::string& path, std::string folder) {
  std::string climb;
  while (!path.starts_with(folder)) {
    folder = folder_of(folder.substr(0, folder.size() - 1));
    climb += "../";
  }
  return climb + path.substr(folder.size());
}

/// A new file that takes the place of `path` once it is whole, and otherwise vanishes.
class Draft {
 public:
  explicit Draft(const std::string& path)
      : path_(resolved(path)), name_(folder_of(path_) + ".draft-" + base::random_hex(6)) {
    if (struct stat old{}; ::stat(path_.c_str(), &old) == 0 && !S_ISREG(old.st_mode)) {
      base::fail(ErrorKind::kInvalid, "{} is not a regular file", path);
    }
    file_ = base::Fd(base::check(::open(name_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                                 "cannot make {}", path));
  }

  ~Draft() { ::unlink(name_.c_str()); }

  const std::string& path() const { return path_; }
  const base::Fd& file() const { return file_; }

  void publish() const {
    base::check(::rename(name_.c_str(), path_.c_str()), "cannot replace {}", path_);
    base::check(::fsync(base::open_file(folder_of(path_)).get()), "cannot sync {}", path_);
  }

 private:
  std::string path_;
  std::string name_;
  base::Fd file_;
};

snapshot::LayerIndex index_of(const base::Fd& file, const std::string& path) {
  return for_field("mem_file_path", [&] { return snapshot::read_layer_index(file, path); });
}

/// Snapshots get moved, as a tree or into one folder. A layer's id tells which file is the one.
std::pair<std::string, base::Fd> find_layer(snapshot::LayerId id, const std::string& was,
                                            const std::string& old_folder,
                                            const std::string& new_folder) {
  for (const std::string& path :
       {new_folder + relative(was, old_folder), new_folder + name_of(was), was}) {
    try {
      if (base::Fd file = open_stored("mem_file_path", path); index_of(file, path).id == id) {
        return {resolved(path), std::move(file)};
      }
    } catch (const base::Error&) {
      continue;
    }
  }
  base::fail(ErrorKind::kNotFound,
             "\"mem_file_path\" is a diff on top of {}, which is missing, damaged or has been "
             "replaced. Put that file back, or beside the diff",
             was);
}

}  // namespace

void save_snapshot(Machine& machine, const Config& config, const CreateSnapshot& create,
                   const Verifier& verifier, MemoryPaths& paths, Stopwatch& stopwatch) {
  const Draft state = for_field("snapshot_path", [&] { return Draft(create.snapshot_path); });
  const Draft memory = for_field("mem_file_path", [&] { return Draft(create.mem_file_path); });
  if (state.path() == memory.path()) {
    base::fail(ErrorKind::kInvalid, R"("snapshot_path" and "mem_file_path" name the same file)");
  }
  const auto is_replaced = [&](const std::string& path) {
    return path == memory.path() || path == state.path();
  };
  const bool diff = create.diff && config.machine && config.machine->track_dirty_pages &&
                    !paths.empty() && paths.size() < snapshot::kMaxLayers &&
                    std::ranges::none_of(paths, is_replaced);
  SnapshotNote note{.config = config, .memory_paths = diff ? paths : MemoryPaths()};
  note.memory_paths.push_back(memory.path());
  machine.save({.state = state.file().duplicate(),
                .memory_layer = memory.file().duplicate(),
                .diff = diff,
                .note = write_note(note),
                .checksum = true},
               stopwatch);

  // The VM now counts its writes from the new layer. Should that be lost, no diff can follow.
  paths.clear();
  verifier.trust(memory.file(), memory.path());
  memory.publish();
  state.publish();
  paths = std::move(note.memory_paths);
  stopwatch.lap("publish");
}

FoundSnapshot find_snapshot(const LoadSnapshot& load, const Verifier& verifier) {
  const base::Fd state_file = open_stored("snapshot_path", load.snapshot_path);
  SavedState state = for_field("snapshot_path", [&] { return read_saved_state(state_file); });
  auto [config, paths] = for_field("snapshot_path", [&] { return read_note(state.note); });

  std::vector<base::Fd> layers(paths.size());
  layers.back() = open_stored("mem_file_path", load.mem_file_path);
  if (index_of(layers.back(), load.mem_file_path).id != state.memory_layer) {
    base::fail(ErrorKind::kInvalid, R"("mem_file_path" was not saved with "snapshot_path")");
  }
  const std::string old_folder = folder_of(paths.back());
  paths.back() = resolved(load.mem_file_path);
  const std::string new_folder = folder_of(paths.back());
  for (std::size_t i = paths.size() - 1; i-- > 0;) {
    const snapshot::LayerId id = index_of(layers[i + 1], paths[i + 1]).parent;
    std::tie(paths[i], layers[i]) = find_layer(id, paths[i], old_folder, new_folder);
  }
  for (std::size_t i = 0; i < paths.size(); ++i) {
    for_field("mem_file_path", [&] { verifier.verify_layer(layers[i], paths[i]); });
  }
  return {.state = std::move(state),
          .config = with_overrides(std::move(config), load),
          .paths = std::move(paths),
          .memory_layers = std::move(layers)};
}

}  // namespace mayfly::vmm::firecracker
