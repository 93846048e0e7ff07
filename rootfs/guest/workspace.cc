#include "rootfs/guest/workspace.h"

#include <fts.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <memory>
#include <tuple>

#include "rootfs/guest/chunk.h"
#include "rootfs/guest/defaults.h"
#include "rootfs/guest/path.h"

namespace mayfly::rootfs {
namespace {

using base::ErrorKind;

constexpr std::int64_t kNanosecondsPerSecond = 1'000'000'000;

/// ext4 refuses a write a little before the last block is gone.
constexpr std::uint64_t kLeastFreeSpace = base::kMiB;

/// Code decides how many files there are, and so could otherwise run PID 1 out of memory.
constexpr std::size_t kMaxFiles = 100'000;
constexpr std::size_t kMaxBytesOfPaths = 16 * base::kMiB;

std::int64_t nanoseconds_of(timespec time) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * kNanosecondsPerSecond +
                                   time.tv_nsec);
}

}  // namespace

bool disk_is_full() {
  struct statvfs disk{};
  return ::statvfs("/", &disk) == 0 && disk.f_bavail * disk.f_frsize < kLeastFreeSpace;
}

// If this fails, so does whatever needs the folder, and that says why.
void return_to_workspace() {
  ::mkdir(workspace().c_str(), 0755);
  std::ignore = ::chdir(workspace().c_str());
}

InputFile::InputFile(const protocol::guest::File& file, int flags) : path_(file.path) {
  if (path_.empty() || path_.contains('\0')) {
    base::fail(ErrorKind::kInvalid, "a file's path cannot be empty or hold a NUL character");
  }
  if (path_.contains('/') && !make_folders(folder_of(path_))) {
    fail();
  }
  constexpr int kFlags = O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_NOCTTY;
  file_ = open_at(AT_FDCWD, path_, kFlags | flags, 0644);
  struct stat status{};
  if (!file_ || ::fstat(file_.get(), &status) < 0) {
    fail();
  }
  if (!S_ISREG(status.st_mode)) {
    base::fail(ErrorKind::kInvalid, "cannot write {} in the sandbox: not a regular file", path_);
  }
  if (file.executable && ::fchmod(file_.get(), 0755) < 0) {
    fail();
  }
}

void InputFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.get(), bytes.data(), bytes.size());
    if (count < 0) {
      fail();
    }
    bytes.remove_prefix(count);
  }
}

void InputFile::finish() {
  const timespec earlier{.tv_sec = std::time(nullptr) - 1};
  if (::futimens(file_.get(), std::array{earlier, earlier}.data()) < 0) {
    fail();
  }
}

void InputFile::fail() const {
  const int code = errno;
  base::fail(code == ENOSPC ? ErrorKind::kTooLarge : ErrorKind::kInvalid,
             "cannot write {:.1000} in the sandbox: {}", path_, base::describe_errno(code));
}

Survey::Survey(const std::string& folder) {
  const std::array<char*, 2> roots = {const_cast<char*>(folder.c_str()), nullptr};
  const std::unique_ptr<FTS, int (*)(FTS*)> walk(
      ::fts_open(roots.data(), FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, nullptr), ::fts_close);
  if (!walk) {
    base::fail_errno("cannot list {}", folder);
  }
  std::size_t bytes_of_paths = 0;
  while (FTSENT* entry = ::fts_read(walk.get())) {
    if (entry->fts_info == FTS_D && std::string_view(entry->fts_name) == "__pycache__") {
      ::fts_set(walk.get(), entry, FTS_SKIP);
    } else if (entry->fts_info == FTS_F && entry->fts_level > FTS_ROOTLEVEL) {
      bytes_of_paths += entry->fts_pathlen;
      if (files_.size() == kMaxFiles || bytes_of_paths > kMaxBytesOfPaths) {
        partial_ = true;
        return;
      }
      const struct stat& status = *entry->fts_statp;
      files_.emplace(entry->fts_path + folder.size() + 1,
                     Version{status.st_ino, status.st_size, nanoseconds_of(status.st_mtim),
                             nanoseconds_of(status.st_ctim)});
    } else if (entry->fts_errno != 0 && entry->fts_errno != ENOENT) {
      partial_ = true;
    }
  }
}

std::vector<std::string> Survey::changed_since(const Survey& earlier) const {
  std::vector<std::string> paths;
  for (const auto& [path, version] : files_) {
    const auto before = earlier.files_.find(path);
    if (before == earlier.files_.end() || before->second != version) {
      paths.push_back(path);
    }
  }
  return paths;
}

void send_artifact(Connection& agent, const std::string& folder, const std::string& path) {
  // A background process may have put something else there since the survey.
  const base::Fd file = open_at(AT_FDCWD, folder + "/" + path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0,
                                RESOLVE_NO_SYMLINKS);
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) < 0 || !S_ISREG(status.st_mode)) {
    return;
  }
  agent.send(protocol::guest::File{.path = path, .executable = (status.st_mode & S_IXUSR) != 0});
  // It may also still be writing, and would never let the file end.
  for (std::size_t left = status.st_size;;) {
    agent.flush_if_congested();
    const std::optional<std::string_view> bytes = left > 0 ? read_chunk(file, left) : "";
    if (!bytes) {
      base::fail_errno("cannot read {}", path);
    }
    if (bytes->empty()) {
      return;
    }
    agent.send(protocol::guest::Data{std::string(*bytes)});
    left -= bytes->size();
  }
}

void send_artifacts(Connection& agent, const Survey& after, const Survey& before) {
  for (const std::string& path : after.changed_since(before)) {
    send_artifact(agent, workspace(), path);
  }
}

}  // namespace mayfly::rootfs
