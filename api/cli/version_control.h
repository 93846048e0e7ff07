// Finds the files of version-control tools. Those tools run what some of them say, on this machine.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "api/cli/temporary_file.h"
#include "base/fd.h"

namespace mayfly::api::cli {

struct RepositoryPath {
  /// Such as "app/.git", or "." if the root is a bare repository.
  std::string folder;
  /// The rest of the path, which may be empty.
  std::string inside;
  bool is_git = false;

  /// Whether the tool takes commands or settings from a file there. Only git's files are told
  /// apart, so that commits can be copied. All of another tool's count.
  bool is_obeyed(bool is_folder) const;
};

/// Splits a path at its first version-control folder, which is known by its name, or is a bare
/// repository that exists under `root`.
std::optional<RepositoryPath> find_repository(const base::Fd& root, std::string_view path);

/// Whether git takes a file of that name for a repository's HEAD.
bool is_named_head(std::string_view path);

/// Whether the file could turn its folder into a bare repository, whose settings git would obey.
bool starts_repository(std::string_view path, const TemporaryFile& file);

}  // namespace mayfly::api::cli
