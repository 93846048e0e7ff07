#include "api/cli/mcp/host_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "agent/sandboxes/reply_checker.h"
#include "api/mcp/json_text.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

namespace fs = std::filesystem;

Stamp stamp_from(const struct stat& status) {
  if (!S_ISREG(status.st_mode)) {
    return {S_ISDIR(status.st_mode) ? Stamp::Kind::kFolder : Stamp::Kind::kOther};
  }
  const auto seconds = static_cast<std::uint64_t>(std::max<time_t>(status.st_mtime, 0));
  return {Stamp::Kind::kFile, static_cast<std::uint64_t>(status.st_size),
          seconds * std::nano::den + status.st_mtim.tv_nsec, (status.st_mode & S_IXUSR) != 0};
}

std::string last_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

}  // namespace

bool steers_git(const std::string& path, Stamp::Kind kind) {
  // Some file systems ignore letter case.
  const std::string whole = "/" + base::fold(path) + "/";
  const std::size_t git = whole.find("/.git/");
  if (git == whole.npos) {
    return false;
  }
  const std::string inside = whole.substr(git + std::string_view("/.git").size());
  // A file named .git, and commondir, send git to a folder that nothing guards.
  return kind != Stamp::Kind::kFolder &&
         (inside == "/" || inside.contains("/hooks/") || inside.ends_with("/config/") ||
          inside.ends_with("/config.worktree/") || inside.ends_with("/commondir/"));
}

HostFolder::HostFolder(std::string path)
    : path_(std::move(path)), root_(base::open_file(path_, O_RDONLY | O_DIRECTORY)) {}

Stamps HostFolder::scan() const {
  Stamps stamps;
  std::uint64_t bytes = 0;
  for (fs::recursive_directory_iterator entry(path_), end; entry != end; ++entry) {
    const std::string path = entry->path().string().substr(path_.size() + 1);
    struct stat status{};
    const Stamp stamp = ::lstat(entry->path().c_str(), &status) == 0 ? stamp_from(status) : Stamp();
    const bool is_folder = stamp.kind == Stamp::Kind::kFolder;
    if ((!is_folder && stamp.kind != Stamp::Kind::kFile) || !mcp::is_utf8(path) ||
        ::access(entry->path().c_str(), is_folder ? R_OK | X_OK : R_OK) < 0) {
      entry.disable_recursion_pending();
      continue;
    }
    stamps[path] = stamp;
    if ((bytes += stamp.size) > kMaxBytes || stamps.size() > kMaxEntries) {
      base::fail(base::ErrorKind::kTooLarge,
                 "cannot share {}: it holds over {} GiB or {} entries. Share a smaller folder",
                 path_, kMaxBytes / base::kGiB, kMaxEntries);
    }
  }
  return stamps;
}

Stamp HostFolder::stamp_of(const std::string& path) const {
  try {
    struct stat status{};
    base::check(::fstatat(parent_of(path, false).get(), last_name(path).c_str(), &status,
                          AT_SYMLINK_NOFOLLOW),
                "cannot look at it");
    return stamp_from(status);
  } catch (const base::Error& error) {
    if (error.kind() != base::ErrorKind::kNotFound) {
      throw;
    }
    return {};
  }
}

base::Fd HostFolder::open(const std::string& path) const {
  return base::Fd(base::check(::openat(parent_of(path, false).get(), last_name(path).c_str(),
                                       O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC),
                              "cannot read it"));
}

void HostFolder::make_folder(const std::string& path) const {
  enter_folder(parent_of(path, true), last_name(path), "it");
}

void HostFolder::write(const std::string& path, bool is_executable,
                       const std::function<void(DraftFile&)>& fill) const {
  const base::Fd parent = parent_of(path, true);
  DraftFile draft(parent, last_name(path), "it", is_executable ? 0777 : 0666);
  if (struct stat old{};
      ::fstatat(parent.get(), last_name(path).c_str(), &old, AT_SYMLINK_NOFOLLOW) == 0) {
    const mode_t mode = old.st_mode & ACCESSPERMS;
    const bool was_executable = (mode & S_IXUSR) != 0;
    draft.set_mode(is_executable == was_executable ? mode
                   : is_executable                 ? mode | (mode & 0444) >> 2
                                                   : mode & 0666);
  }
  fill(draft);
  draft.keep();
}

void HostFolder::remove(const std::string& path, Stamp::Kind kind) const {
  base::check(::unlinkat(parent_of(path, false).get(), last_name(path).c_str(),
                         kind == Stamp::Kind::kFolder ? AT_REMOVEDIR : 0),
              "cannot remove it");
}

base::Fd HostFolder::parent_of(const std::string& path, bool make) const {
  if (!agent::is_confined(path)) {
    base::fail(base::ErrorKind::kInvalid, "it is not in the shared folder");
  }
  base::Fd folder = root_.duplicate();
  for (const fs::path& name : fs::path(path).parent_path()) {
    folder = make ? enter_folder(folder, name, "it")
                  : base::Fd(base::check(
                        ::openat(folder.get(), name.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
                        "cannot enter its folder"));
  }
  return folder;
}

}  // namespace mayfly::api::cli
