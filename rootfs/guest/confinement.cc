#include "rootfs/guest/confinement.h"

#include <fts.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <future>
#include <memory>
#include <tuple>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
#include "rootfs/guest/defaults.h"
#include "rootfs/guest/path.h"

namespace mayfly::rootfs {
namespace {

using base::check;
using base::ErrorKind;

/// Of the user, and of its group.
constexpr uid_t kId = 1000;
constexpr const char* kName = "user";

constexpr std::size_t kMaxAccountFileSize = base::kMiB;

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

bool covers(const std::vector<std::string>& folders, std::string_view path) {
  return std::ranges::any_of(folders, [&](const auto& folder) { return is_within(path, folder); });
}

std::string choose_home(const std::string& own, const std::vector<std::string>& writable) {
  for (const std::string& home : {own, std::string("/tmp"), workspace()}) {
    if (covers(writable, home)) {
      return home;
    }
  }
  return writable.empty() ? own : std::ranges::min(writable);
}

[[noreturn]] void refuse(std::string_view folder, std::string_view reason) {
  base::fail(ErrorKind::kInvalid, "cannot make \"{}\" writable: {}", folder.substr(0, 1000),
             reason);
}

/// Returns its path without links.
std::string make_writable_folder(const std::string& folder) {
  if (!folder.starts_with('/') || folder.contains('\0')) {
    refuse(folder, "it is not an absolute path");
  }
  if (!make_folders(folder)) {
    refuse(folder, base::describe_errno(errno));
  }
  std::error_code error;
  std::string real = std::filesystem::canonical(folder, error);
  if (error) {
    refuse(folder, base::describe_errno(error.value()));
  }
  if (real == "/") {
    refuse(folder, "it is the root. To let code write everywhere, give no list");
  }
  if (covers({"/dev", "/proc", "/sys"}, real) && !is_within(real, "/dev/shm")) {
    refuse(folder, "it belongs to the kernel");
  }
  return real;
}

void check_reachable(const std::string& folder, const std::vector<std::string>& writable) {
  namespace fs = std::filesystem;
  for (fs::path above = fs::path(folder).parent_path(); above != "/"; above = above.parent_path()) {
    if (!covers(writable, above.string()) &&
        (fs::status(above).permissions() & fs::perms::others_exec) == fs::perms::none) {
      refuse(folder, fmt::format("an ordinary user cannot enter {}", above.string()));
    }
  }
}

/// With all that it holds. What cannot be given stays as it is, and shows when it is written.
void give_to(const Account& account, const std::string& folder) {
  const std::array<char*, 2> roots = {const_cast<char*>(folder.c_str()), nullptr};
  const std::unique_ptr<FTS, int (*)(FTS*)> walk(
      ::fts_open(roots.data(), FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, nullptr), ::fts_close);
  if (!walk || ::chown(folder.c_str(), account.user, account.group) < 0) {
    refuse(folder, base::describe_errno(errno));
  }
  while (const FTSENT* entry = ::fts_read(walk.get())) {
    // A file's other names may be outside. The user can still replace it under this one.
    if (entry->fts_info != FTS_F || entry->fts_statp->st_nlink == 1) {
      std::ignore = ::lchown(entry->fts_path, account.user, account.group);
    }
  }
}

/// An image may have the id already, or no such file. Code runs without a name too.
void add_account(const char* path, const std::string& line) {
  const base::Fd file(::open(path, O_RDWR | O_APPEND | O_NONBLOCK | O_CLOEXEC));
  if (file &&
      !base::read_all(file.get(), kMaxAccountFileSize, path).contains(fmt::format(":x:{}:", kId))) {
    std::ignore = ::write(file.get(), line.data(), line.size());
  }
}

void set_attributes(const std::string& folder, mount_attr attributes) {
  check(::mount_setattr(AT_FDCWD, folder.c_str(), AT_RECURSIVE, &attributes, sizeof(attributes)),
        "cannot change the mounts under {}", folder);
}

/// Moves the calling thread into it.
base::Fd make_namespace(std::vector<std::string> writable) {
  check(::unshare(CLONE_NEWNS), "cannot make a mount namespace");
  set_attributes("/", {.propagation = MS_PRIVATE});
  std::ranges::sort(writable);
  std::vector<std::string> mounted;
  for (const std::string& folder : writable) {
    // A file could not be renamed out of a mount within a mount.
    if (!covers(mounted, folder)) {
      check(::mount(folder.c_str(), folder.c_str(), nullptr, MS_BIND | MS_REC, nullptr),
            "cannot mount {}", folder);
      mounted.push_back(folder);
    }
  }
  set_attributes("/", {.attr_set = MOUNT_ATTR_RDONLY});
  for (const std::string& folder : mounted) {
    set_attributes(folder, {.attr_clr = MOUNT_ATTR_RDONLY});
  }
  return base::open_file("/proc/thread-self/ns/mnt");
}

/// Of the calling thread only, which libc's calls are not. `real` is also the saved id.
bool take_ids(const Account& effective, const Account& real) {
  const std::vector<gid_t>& groups = effective.other_groups;
  return ::syscall(SYS_setgroups, groups.size(), groups.data()) == 0 &&
         ::syscall(SYS_setresgid, real.group, effective.group, real.group) == 0 &&
         ::syscall(SYS_setresuid, real.user, effective.user, real.user) == 0;
}

}  // namespace

void Confinement::run_as(const Account& account) {
  if (account.user != 0) {
    image_user_ = account;
  }
}

const Account* Confinement::account() const {
  if (in_force_) {
    return &confined_user_;
  }
  return image_user_ ? &*image_user_ : nullptr;
}

void Confinement::impose(const std::vector<std::string>& writable) {
  const std::scoped_lock lock(imposing_);
  if (in_force_) {
    if (!std::ranges::is_permutation(writable, writable_)) {
      base::fail(ErrorKind::kConflict, "the sandbox has its list of writable folders already");
    }
    return;
  }
  std::vector<std::string> folders;
  std::ranges::transform(writable, std::back_inserter(folders), make_writable_folder);

  for (const std::string& folder : folders) {
    check_reachable(folder, folders);
  }
  confined_user_ = image_user_.value_or(Account{kId, kId, {}, kName, "/home/user"});
  const std::string home = choose_home(confined_user_.home, folders);
  std::ignore = make_folders(home);
  for (const std::string& folder : folders) {
    give_to(confined_user_, folder);
  }
  if (!image_user_) {
    add_account("/etc/passwd", fmt::format("{0}:x:{1}:{1}::{2}:/bin/bash\n", kName, kId, home));
    add_account("/etc/group", fmt::format("{}:x:{}:\n", kName, kId));
  }
  variables_ = {{"HOME", home}, {"USER", confined_user_.name}};
  if (!folders.empty() && !covers(folders, "/tmp")) {
    variables_.emplace("TMPDIR", home);
  }

  namespace_ = std::async(std::launch::async, make_namespace, folders).get();
  writable_ = writable;
  in_force_ = true;
}

Confinement::Variables Confinement::with_user(Variables variables) const {
  if (in_force_) {
    variables.insert(variables_.begin(), variables_.end());
  }
  return variables;
}

void Confinement::hand_over(const base::Fd& stream) const {
  if (const Account* user = account()) {
    check(::fchown(stream.get(), user->user, -1), "cannot give a stream to the user");
  }
}

bool Confinement::enter() const {
  if (in_force_ && (::setns(namespace_.get(), CLONE_NEWNS) < 0 ||
                    ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)) {
    return false;
  }
  const Account* user = account();
  return user == nullptr || take_ids(*user, *user);
}

void Confinement::as_user(const std::function<void()>& work) const {
  const Account* user = account();
  if (user == nullptr) {
    work();
    return;
  }
  const auto confined = [&] {
    // The real id stays root's, so that code can neither signal this thread nor trace it.
    if (::unshare(CLONE_FS) < 0 || (in_force_ && ::setns(namespace_.get(), CLONE_NEWNS) < 0) ||
        !take_ids(*user, Account())) {
      base::fail_errno("cannot become the sandbox's user");
    }
    std::ignore = ::chdir(workspace().c_str());
    work();
  };
  std::async(std::launch::async, confined).get();
}

}  // namespace mayfly::rootfs
