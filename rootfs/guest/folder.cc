#include "rootfs/guest/folder.h"

#include <dirent.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <unistd.h>

#include <memory>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "rootfs/guest/path.h"

namespace mayfly::rootfs {
namespace {

using base::ErrorKind;

/// A folder on the way down. Only the deepest is open, so depth costs no descriptors.
struct Level {
  ino_t inode;
  std::vector<std::string> folders_left;
};

ino_t inode_of(const base::Fd& folder) {
  struct stat status{};
  return ::fstat(folder.get(), &status) == 0 ? status.st_ino : 0;
}

[[noreturn]] void fail_to_remove(const std::string& path) {
  if (errno == EXDEV || errno == EBUSY) {
    base::fail(ErrorKind::kInvalid, "cannot remove {}: a file system is mounted there", path);
  }
  fail_on_path("remove", path, errno);
}

Level remove_all_but_folders(const base::Fd& folder, const std::string& path) {
  Level level{.inode = inode_of(folder)};
  for_each_name(folder, path, [&](const char* name) {
    if (::unlinkat(folder.get(), name, 0) == 0 || errno == ENOENT) {
      return;
    }
    if (errno != EISDIR) {
      fail_to_remove(path);
    }
    level.folders_left.emplace_back(name);
  });
  return level;
}

void remove_folder(base::Fd here, const std::string& path) {
  std::vector<Level> levels = {{inode_of(here), {name_of(path)}}};
  while (!levels.front().folders_left.empty()) {
    if (const auto& left = levels.back().folders_left; !left.empty()) {
      here = open_at(here.get(), left.back(), O_RDONLY | O_DIRECTORY, 0,
                     RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
      if (!here) {
        fail_to_remove(path);
      }
      levels.push_back(remove_all_but_folders(here, path));
      continue;
    }
    levels.pop_back();
    here = open_at(here.get(), "..", O_PATH | O_DIRECTORY);
    if (inode_of(here) != levels.back().inode) {
      base::fail(ErrorKind::kConflict, "cannot remove {}: part of it was moved meanwhile", path);
    }
    if (::unlinkat(here.get(), levels.back().folders_left.back().c_str(), AT_REMOVEDIR) < 0) {
      fail_to_remove(path);
    }
    levels.back().folders_left.pop_back();
  }
}

}  // namespace

void for_each_name(const base::Fd& folder, const std::string& path,
                   const std::function<void(const char*)>& visit) {
  base::Fd copy = folder.duplicate();
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::fdopendir(copy.get()), ::closedir);
  if (!stream) {
    fail_on_path("list", path, errno);
  }
  std::ignore = copy.release();
  for (errno = 0; const dirent* entry = ::readdir(stream.get()); errno = 0) {
    if (const std::string_view name = entry->d_name; name != "." && name != "..") {
      visit(entry->d_name);
    }
  }
  if (errno != 0) {
    fail_on_path("list", path, errno);
  }
}

void remove_tree(const std::string& path) {
  const std::string name = name_of(path);
  if (name == "/" || name == "." || name == "..") {
    base::fail(ErrorKind::kInvalid, "cannot remove {}: the path must end in a name", path);
  }
  base::Fd folder = open_at(AT_FDCWD, folder_of(path), O_PATH | O_DIRECTORY);
  // A read-only file system would not say that the name is missing.
  struct stat status{};
  if (!folder || ::fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0) {
    fail_to_remove(path);
  }
  if (::unlinkat(folder.get(), name.c_str(), 0) == 0) {
    return;
  }
  if (errno != EISDIR) {
    fail_to_remove(path);
  }
  remove_folder(std::move(folder), path);
}

}  // namespace mayfly::rootfs
