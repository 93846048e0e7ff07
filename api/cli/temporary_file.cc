#include "api/cli/temporary_file.h"

#include <unistd.h>

#include <array>
#include <ctime>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/random.h"

namespace mayfly::api::cli {

base::Fd make_and_open_folder(const std::filesystem::path& path, int flags) {
  std::error_code error;
  if (create_directories(path, error); error) {
    base::fail(base::ErrorKind::kInvalid, "cannot make the folder {}: {}", path.string(),
               base::describe_errno(error.value()));
  }
  return base::open_file(path, flags | O_DIRECTORY);
}

std::optional<struct stat> status_in(const base::Fd& folder, const std::string& name) {
  struct stat status{};
  const bool exists = ::fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
  return exists ? std::optional(status) : std::nullopt;
}

base::Fd enter_folder(const base::Fd& parent, const std::string& name, std::string_view shown) {
  if (::mkdirat(parent.get(), name.c_str(), 0777) < 0 && errno != EEXIST) {
    base::fail_errno("cannot write {}", shown);
  }
  return base::Fd(
      base::check(::openat(parent.get(), name.c_str(), O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
                  "cannot write {}", shown));
}

TemporaryFile::TemporaryFile(const base::Fd& folder, std::string name, std::string shown,
                             mode_t mode)
    : folder_(folder.duplicate()),
      name_(std::move(name)),
      shown_(std::move(shown)),
      temporary_name_(".mayfly-" + base::random_hex(6)),
      file_(base::check(::openat(folder_.get(), temporary_name_.c_str(),
                                 O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode),
                        "cannot write {}", shown_)) {}

bool TemporaryFile::inherit_mode(std::optional<bool> is_executable) {
  const auto old = status_in(folder_, name_);
  if (!old || !S_ISREG(old->st_mode)) {
    return false;
  }
  // An ordinary user cannot give a file away.
  std::ignore = ::fchown(file_.get(), old->st_uid, old->st_gid);
  mode_t mode = old->st_mode & ACCESSPERMS;
  if (is_executable && *is_executable != ((mode & S_IXUSR) != 0)) {
    mode = *is_executable ? mode | (mode & 0444) >> 2 : mode & 0666;
  }
  set_mode(mode);
  return true;
}

void TemporaryFile::stamp_time() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  ::futimens(file_.get(), std::array{now, now}.data());
}

std::string TemporaryFile::start(std::size_t size) const {
  std::string bytes(size, '\0');
  bytes.resize(base::check(::pread(file_.get(), bytes.data(), size, 0), "cannot read {}", shown_));
  return bytes;
}

bool TemporaryFile::equals_existing() const {
  const std::uint64_t size = base::file_size(file_, shown_);
  const auto old = status_in(folder_, name_);
  if (!old || !S_ISREG(old->st_mode) || std::cmp_not_equal(old->st_size, size)) {
    return false;
  }
  const base::Fd existing(
      ::openat(folder_.get(), name_.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  std::array<char, 65536> ours;
  std::array<char, 65536> theirs;
  for (off_t offset = 0; std::cmp_less(offset, size);) {
    const ssize_t count = ::pread(file_.get(), ours.data(), ours.size(), offset);
    if (count <= 0 || ::pread(existing.get(), theirs.data(), count, offset) != count ||
        std::string_view(ours.data(), count) != std::string_view(theirs.data(), count)) {
      return false;
    }
    offset += count;
  }
  return true;
}

std::string TemporaryFile::set_aside() {
  file_ = {};
  return temporary_name_;
}

void TemporaryFile::keep() {
  base::check(::renameat(folder_.get(), temporary_name_.c_str(), folder_.get(), name_.c_str()),
              "cannot write {}", shown_);
  file_ = {};
}

void TemporaryFile::drop() const {
  if (file_) {
    ::unlinkat(folder_.get(), temporary_name_.c_str(), 0);
  }
}

}  // namespace mayfly::api::cli
