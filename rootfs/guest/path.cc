#include "rootfs/guest/path.h"

#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ranges>

#include "base/error.h"
#include "rootfs/guest/defaults.h"

namespace mayfly::rootfs {
namespace {

using base::ErrorKind;

constexpr std::size_t kMaxQuotedSize = 1000;

ErrorKind kind_of(int code) {
  switch (code) {
    case ENOENT:
      return ErrorKind::kFileNotFound;
    case ENOTDIR:
      return ErrorKind::kNotAFolder;
    case EISDIR:
      return ErrorKind::kIsAFolder;
    case EACCES:
    case EPERM:
    case EROFS:
      return ErrorKind::kFileDenied;
    case ENOSPC:
    case EFBIG:
      return ErrorKind::kTooLarge;
    default:
      return ErrorKind::kInvalid;
  }
}

}  // namespace

std::string whole_path(std::string_view path) {
  if (path.contains('\0')) {
    base::fail(ErrorKind::kInvalid, "a path cannot hold a NUL character");
  }
  std::string whole =
      path.starts_with('/') ? std::string(path) : fmt::format("{}/{}", workspace(), path);
  while (whole.size() > 1 && whole.ends_with('/')) {
    whole.pop_back();
  }
  if (whole.size() >= PATH_MAX) {
    fail_on_path("use", whole, ENAMETOOLONG);
  }
  return whole;
}

std::string folder_of(const std::string& path) {
  return path.substr(0, std::max<std::size_t>(path.rfind('/'), 1));
}

std::string name_of(const std::string& path) {
  return path == "/" ? path : path.substr(path.rfind('/') + 1);
}

base::Fd open_at(int folder, const std::string& path, int flags, mode_t mode,
                 std::uint64_t resolve) {
  const open_how how{.flags = static_cast<std::uint64_t>(flags | O_CLOEXEC),
                     .mode = mode,
                     .resolve = resolve | RESOLVE_NO_MAGICLINKS};
  return base::Fd(
      static_cast<int>(::syscall(SYS_openat2, folder, path.c_str(), &how, sizeof(how))));
}

bool make_folders(const std::string& path) {
  constexpr int kFlags = O_PATH | O_DIRECTORY;
  base::Fd here = open_at(AT_FDCWD, path.starts_with('/') ? "/" : ".", kFlags);
  for (const auto part : std::views::split(path, '/')) {
    const std::string name(part.begin(), part.end());
    if (name.empty()) {
      continue;
    }
    if (::mkdirat(here.get(), name.c_str(), 0755) < 0 && errno != EEXIST) {
      return false;
    }
    here = open_at(here.get(), name, kFlags);
    if (!here) {
      return false;
    }
  }
  return true;
}

void fail_on_path(std::string_view verb, std::string_view path, int code) {
  base::fail(kind_of(code), "cannot {} {}: {}", verb, path.substr(0, kMaxQuotedSize),
             base::describe_errno(code));
}

void require_regular(std::string_view verb, std::string_view path, mode_t mode) {
  if (S_ISDIR(mode)) {
    fail_on_path(verb, path, EISDIR);
  }
  if (!S_ISREG(mode)) {
    const char* what = S_ISFIFO(mode) ? "a FIFO" : S_ISSOCK(mode) ? "a socket" : "a device";
    base::fail(ErrorKind::kInvalid, "cannot {} {}: it is {}, not a regular file", verb,
               path.substr(0, kMaxQuotedSize), what);
  }
}

}  // namespace mayfly::rootfs
