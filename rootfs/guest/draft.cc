#include "rootfs/guest/draft.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <tuple>

#include "base/error.h"
#include "base/random.h"
#include "rootfs/guest/path.h"

namespace mayfly::rootfs {
namespace {

/// As many as the kernel follows.
constexpr int kMaxLinks = 40;

/// The last link need not lead to anything yet. A loop is left for the next use to find.
std::string follow_links(std::string path) {
  std::array<char, PATH_MAX> buffer;
  for (int links = 0; links < kMaxLinks; ++links) {
    const ssize_t size = ::readlink(path.c_str(), buffer.data(), buffer.size());
    if (size <= 0) {
      break;
    }
    const std::string target(buffer.data(), size);
    path = whole_path(target.starts_with('/') ? target : folder_of(path) + "/" + target);
  }
  return path;
}

/// Sets errno if it fails.
bool give_name(const base::Fd& file, const base::Fd& folder, const std::string& name) {
  const std::string self = fmt::format("/proc/thread-self/fd/{}", file.get());
  return ::linkat(AT_FDCWD, self.c_str(), folder.get(), name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

Draft::Draft(std::string path) : path_(std::move(path)), target_(follow_links(path_)) {
  find_replaced();
  // The nearest folder that exists is on the right file system.
  std::string folder = target_;
  do {
    folder = folder_of(folder);
    file_ = open_at(AT_FDCWD, folder, O_TMPFILE | O_WRONLY, 0600);
  } while (!file_ && errno == ENOENT && folder != "/");
  if (!file_) {
    fail(errno);
  }
}

void Draft::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.get(), bytes.data(), bytes.size());
    if (count < 0) {
      fail(errno);
    }
    bytes.remove_prefix(count);
    cache_.count(file_, count);
  }
}

void Draft::set_modified(std::chrono::nanoseconds since_1970) {
  const timespec time{.tv_sec = since_1970.count() / std::nano::den,
                      .tv_nsec = since_1970.count() % std::nano::den};
  if (::futimens(file_.get(), std::array{time, time}.data()) < 0) {
    fail(errno);
  }
}

void Draft::publish(std::optional<std::uint32_t> mode) {
  if (!make_folders(folder_of(target_))) {
    fail(errno);
  }
  const std::optional<struct stat> replaced = find_replaced();
  if (replaced) {
    // An ordinary user cannot give a file away.
    std::ignore = ::fchown(file_.get(), replaced->st_uid, replaced->st_gid);
  }
  if (::fchmod(file_.get(), mode.value_or(replaced ? replaced->st_mode & ALLPERMS : 0644)) < 0) {
    fail(errno);
  }
  // A link cannot replace a file, so it takes a passing name.
  const std::string passing = ".mayfly-" + base::random_hex(8);
  const base::Fd folder = open_at(AT_FDCWD, folder_of(target_), O_PATH | O_DIRECTORY);
  if (!folder || !give_name(file_, folder, passing)) {
    fail(errno);
  }
  // A program cannot be run while it is open for writing.
  file_ = {};
  if (::renameat(folder.get(), passing.c_str(), folder.get(), name_of(target_).c_str()) < 0) {
    const int code = errno;
    ::unlinkat(folder.get(), passing.c_str(), 0);
    fail(code);
  }
}

/// Throws if what is there may not be replaced.
std::optional<struct stat> Draft::find_replaced() const {
  struct stat status{};
  if (::stat(target_.c_str(), &status) < 0) {
    if (errno != ENOENT) {
      fail(errno);
    }
    return std::nullopt;
  }
  require_regular("write", path_, status.st_mode);
  // A program that is running can be replaced, though not written.
  if (::faccessat(AT_FDCWD, target_.c_str(), W_OK, AT_EACCESS) < 0 && errno != ETXTBSY) {
    fail(errno);
  }
  return status;
}

void Draft::fail(int code) const { fail_on_path("write", path_, code); }

}  // namespace mayfly::rootfs
