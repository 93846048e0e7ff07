#include "vmm/jail/jail.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <poll.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/fd.h"
#include "base/namespaces.h"
#include "vmm/jail/signals.h"

namespace mayfly::vmm::jail {
namespace {

namespace fs = std::filesystem;
using base::check;

/// A VM's uid is this plus its pid. By convention, no user or container is given ids this high.
constexpr uid_t kFirstUid = 0x7000'0000;

constexpr rlim_t kMaxDescriptors = 4096;
/// vCPUs, and the workers that io_uring and KVM start.
constexpr rlim_t kMaxThreads = 256;

struct Folder {
  /// As it was named, and with its links resolved. The jail shows it at both.
  fs::path named;
  fs::path real;
  uid_t owner;
  gid_t group;
};

Folder find_folder(const std::string& path) {
  struct stat status{};
  check(::stat((fs::path(path) / "").c_str(), &status), "cannot use {} as the jail's folder", path);
  const fs::path real = fs::canonical(path);
  if (real == "/") {
    base::fail(base::ErrorKind::kInvalid, "a jail whose folder is / would hide nothing");
  }
  return {fs::absolute(path).lexically_normal(), real, status.st_uid, status.st_gid};
}

void require(long result, std::string_view action) {
  if (result < 0) {
    base::fail_namespace(action, errno);
  }
}

void enter_user_namespace() {
  const base::IdentityMap identity;
  require(::unshare(CLONE_NEWUSER), "make the jail's user namespace");
  require(identity.apply() ? 0 : -1, "set up the jail's user namespace");
}

/// The new root is built on top of /proc, which every host has and no folder of a user is in.
void change_root(const std::optional<Folder>& folder) {
  constexpr unsigned long kInert = MS_NOSUID | MS_NODEV | MS_NOEXEC;
  std::error_code gone;
  const fs::path current = folder ? fs::current_path(gone) : fs::path();

  require(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "detach the jail's mounts");
  require(::mount("jail", "/proc", "tmpfs", kInert | (folder ? 0 : MS_RDONLY), "mode=755"),
          "make the jail's root");
  if (folder) {
    const mode_t mask = ::umask(022);
    for (const fs::path& path : {folder->real, folder->named}) {
      if (const fs::path place = "/proc" / path.relative_path(); fs::create_directories(place)) {
        require(::mount(folder->real.c_str(), place.c_str(), nullptr, MS_BIND | MS_REC, nullptr),
                "bring the folder into the jail");
      }
    }
    ::umask(mask);
    require(::mount(nullptr, "/proc", nullptr, MS_REMOUNT | MS_RDONLY | kInert, nullptr),
            "make the jail's root read-only");
  }
  // This leaves the old root mounted on top of the new one, so it needs no folder to go to.
  require(::chdir("/proc"), "enter the jail's root");
  require(::syscall(SYS_pivot_root, ".", "."), "change to the jail's root");
  require(::umount2(".", MNT_DETACH), "let go of the host's files");

  if (folder) {
    fs::current_path(current, gone);  // If it is not in the jail, relative paths find nothing.
    ::setenv("TMPDIR", folder->real.c_str(), 1);
  }
}

void limit(int resource, rlim_t most) {
  rlimit limits{};
  check(::getrlimit(resource, &limits), "cannot read a resource limit");
  limits.rlim_cur = limits.rlim_max = std::min(limits.rlim_max, most);
  check(::setrlimit(resource, &limits), "cannot set a resource limit");
}

void leave_root(uid_t id, const std::optional<Folder>& folder) {
  // Capabilities have to outlast the uid: some hosts let only root make a user namespace.
  require(::prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP), "prepare to leave root");
  // The folder's group is what a tap can be given to.
  require(::setgroups(folder ? 1 : 0, folder ? &folder->group : nullptr), "leave root's groups");
  require(::setresgid(id, id, id), "take a group of the VM's own");
  require(::setresuid(id, id, id), "take a uid of the VM's own");
  if (folder) {
    // Nobody could have given files to a uid that is chosen only now.
    ::setfsgid(folder->group);
    ::setfsuid(folder->owner);
  }
  // It comes last and maps nobody, so it owns none of the other namespaces and can make no more.
  require(::unshare(CLONE_NEWUSER), "make the jail's user namespace");
  // An ordinary user's limit may count all of that user's processes, so only this uid gets one.
  limit(RLIMIT_NPROC, kMaxThreads);
}

/// With no_new_privs, not even exec brings any back.
void drop_capabilities() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  check(::syscall(SYS_capset, &header, none.data()), "cannot drop capabilities");
  check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "cannot give up new privileges");
}

/// Forks into a new pid namespace. Returns, in the child only, a pidfd of the parent.
base::Fd become_pid_1() {
  base::Fd parent(check(int(::syscall(SYS_pidfd_open, ::getpid(), 0)), "cannot watch a process"));
  require(::unshare(CLONE_NEWPID), "make the jail's pid namespace");
  fork_and_relay_signals();
  return parent;
}

}  // namespace

void join_network(int network) {
  check(::setns(network, CLONE_NEWNET), "cannot enter the jail's network namespace");
}

void close_inherited(std::optional<int> kept) {
  const int last_kept = std::max(kept.value_or(0), STDERR_FILENO);
  for (int fd = STDERR_FILENO + 1; fd < last_kept; ++fd) {
    ::close(fd);
  }
  check(::close_range(last_kept + 1, ~0U, 0), "cannot close inherited descriptors");
}

void enter(const std::optional<std::string>& folder_path, bool has_network) {
  const auto folder = folder_path ? std::optional(find_folder(*folder_path)) : std::nullopt;
  const bool root = base::is_host_root();
  int death_signal = 0;
  ::prctl(PR_GET_PDEATHSIG, &death_signal);
  base::Fd parent;

  if (!root) {
    enter_user_namespace();
  }
  if (::getpid() != 1) {
    death_signal = SIGKILL;
    parent = become_pid_1();
  }
  // /proc is still the host's, and knows us by our pid there.
  const uid_t own_id = root ? kFirstUid + std::stoul(fs::read_symlink("/proc/self")) : 0;

  require(::unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | (has_network ? 0 : CLONE_NEWNET)),
          "make the jail's namespaces");
  change_root(folder);
  if (root) {
    leave_root(own_id, folder);
  }
  drop_capabilities();
  limit(RLIMIT_CORE, 0);  // It would hold the guest's memory.
  limit(RLIMIT_NOFILE, kMaxDescriptors);

  // A change of credentials clears this, and the parent may have died in the meantime.
  check(::prctl(PR_SET_PDEATHSIG, death_signal), "cannot tie the VMM to its parent");
  if (pollfd ended{.fd = parent.get(), .events = POLLIN}; ::poll(&ended, 1, 0) > 0) {
    std::_Exit(EXIT_FAILURE);
  }
}

}  // namespace mayfly::vmm::jail
