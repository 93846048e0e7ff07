#include "api/cli/mcp/host_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <filesystem>

#include "agent/guest/reply_checker.h"
#include "agent/sandbox/fields.h"
#include "api/cli/version_control.h"
#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

namespace fs = std::filesystem;

/// Sets errno if it is missing.
Stamp stamp_at(int folder, const std::string& path) {
  struct stat status{};
  if (::fstatat(folder, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0) {
    return {};
  }
  if (S_ISLNK(status.st_mode)) {
    std::array<char, PATH_MAX> text;
    const ssize_t size = ::readlinkat(folder, path.c_str(), text.data(), text.size());
    return {.kind = Stamp::Kind::kLink,
            .target = std::string(text.data(), std::max<ssize_t>(size, 0))};
  }
  if (!S_ISREG(status.st_mode)) {
    return {S_ISDIR(status.st_mode) ? Stamp::Kind::kFolder : Stamp::Kind::kOther};
  }
  const auto seconds = static_cast<std::uint64_t>(std::max<time_t>(status.st_mtime, 0));
  return {Stamp::Kind::kFile, static_cast<std::uint64_t>(status.st_size),
          seconds * std::nano::den + status.st_mtim.tv_nsec, (status.st_mode & S_IXUSR) != 0};
}

std::string last_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

/// After a name, ".." means something else if that name is or becomes a link.
bool climbs_only_at_first(const fs::path& target) {
  bool has_descended = false;
  for (const fs::path& step : target) {
    if (step == ".." && has_descended) {
      return false;
    }
    has_descended |= step != ".." && step != ".";
  }
  return true;
}

}  // namespace

HostFolder::HostFolder(std::string path)
    : path_(std::move(path)), root_(base::open_file(path_, O_RDONLY | O_DIRECTORY)) {}

HostFolder::Scan HostFolder::scan(const Exclusions& exclusions) const {
  Scan scan;
  Stamps& stamps = scan.stamps;
  std::uint64_t bytes = 0;
  for (fs::recursive_directory_iterator entry(path_), end; entry != end; ++entry) {
    const std::string path = entry->path().string().substr(path_.size() + 1);
    const Stamp stamp = stamp_at(root_.get(), path);
    if (const std::string why = exclusions.cover(path) ? "excluded" : why_left_out(path, stamp);
        !why.empty()) {
      scan.left_out.push_back(fmt::format("{} ({})", path, why));
      entry.disable_recursion_pending();
      continue;
    }
    // The link itself goes in. Without it, a commit in the sandbox would delete it.
    if (stamp.kind == Stamp::Kind::kLink && leads_out(path, stamp.target)) {
      scan.left_out.push_back(fmt::format("what the link {} leads to (outside the folder)", path));
    }
    stamps[path] = stamp;
    if ((bytes += stamp.size) > kMaxBytes || stamps.size() > kMaxEntries) {
      base::fail(base::ErrorKind::kTooLarge,
                 "cannot share {}: it holds over {} GiB or {} entries. Share a smaller folder, or "
                 "leave some out with --exclude",
                 path_, kMaxBytes / base::kGiB, kMaxEntries);
    }
  }
  return scan;
}

/// Empty if it is not.
std::string HostFolder::why_left_out(const std::string& path, const Stamp& stamp) const {
  using enum Stamp::Kind;
  if (stamp.kind == kOther) {
    return "not a file, a folder or a link";
  }
  if (!agent::is_utf8(path) || !agent::is_utf8(stamp.target)) {
    return "not UTF-8";
  }
  const int wanted = stamp.kind == kFolder ? R_OK | X_OK : R_OK;
  return stamp.kind == kLink || ::faccessat(root_.get(), path.c_str(), wanted, 0) == 0
             ? ""
             : "unreadable";
}

bool HostFolder::leads_out(const std::string& path, const std::string& target) const {
  std::error_code error;
  const fs::path root = fs::canonical(path_, error);
  const fs::path end = fs::weakly_canonical((root / path).parent_path() / target, error);
  return error || !(end / "").string().starts_with((root / "").string());
}

bool HostFolder::is_obeyed(const std::string& path, Stamp::Kind kind) const {
  const auto repository = find_repository(root_, path);
  return repository &&
         (kind == Stamp::Kind::kLink || repository->is_obeyed(kind == Stamp::Kind::kFolder));
}

bool HostFolder::would_start_repository(const std::string& path, const TemporaryFile& file) const {
  return starts_repository(path, file) && !find_repository(root_, path);
}

void HostFolder::make_link(const std::string& path, const std::string& target) const {
  const base::Fd parent = parent_of(path, true);
  if (target.contains('\0') || !climbs_only_at_first(target) || leads_out(path, target)) {
    base::fail(base::ErrorKind::kInvalid, "it is a link that could lead out of the folder");
  }
  // Whoever then wrote to the link would write a hook.
  const fs::path end = (fs::path(path).parent_path() / target).lexically_normal();
  if (is_named_head(path) || find_repository(root_, end.string())) {
    base::fail(base::ErrorKind::kInvalid, "it is a link to version control's files");
  }
  const std::string passing = ".mayfly-" + base::random_hex(6);
  base::check(::symlinkat(target.c_str(), parent.get(), passing.c_str()), "cannot write it");
  if (::renameat(parent.get(), passing.c_str(), parent.get(), last_name(path).c_str()) < 0) {
    const int code = errno;
    ::unlinkat(parent.get(), passing.c_str(), 0);
    base::fail(base::ErrorKind::kSystem, "cannot write it: {}", base::describe_errno(code));
  }
}

Stamp HostFolder::stamp_of(const std::string& path) const {
  try {
    const base::Fd parent = parent_of(path, false);
    Stamp stamp = stamp_at(parent.get(), last_name(path));
    if (stamp.kind == Stamp::Kind::kMissing) {
      base::fail_errno("cannot look at it");
    }
    return stamp;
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
                       const std::function<void(TemporaryFile&)>& fill) const {
  const base::Fd parent = parent_of(path, true);
  TemporaryFile draft(parent, last_name(path), "it", is_executable ? 0777 : 0666);
  draft.inherit_mode(is_executable);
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
