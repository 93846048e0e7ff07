// Where mayfly's own files are.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace mayfly::agent {

using Path = std::filesystem::path;

/// An environment variable, without space around it. An empty one counts as unset.
std::optional<std::string> environment(const char* name);

/// Expands a leading ~/ as a shell would, for paths that no shell has seen.
Path expand_home(std::string_view path);

/// The folder that holds bin/ and share/mayfly/, found from the running program.
Path install_folder();
Path share_folder();

/// What can be rebuilt: kernels, images and baked templates.
Path cache_folder();

Path default_state_folder();
Path default_config_file();

/// Makes a folder that only its owner can enter, and any that are missing above it.
void make_private_folder(const Path& folder);

/// A folder that is removed with all that it holds, unless it was renamed first.
class DraftFolder {
 public:
  /// Starts empty, whatever was there.
  explicit DraftFolder(Path path);
  DraftFolder(const DraftFolder&) = delete;
  ~DraftFolder();

  const Path& path() const { return path_; }

 private:
  Path path_;
};

}  // namespace mayfly::agent
