#include "rootfs/guest/boot.h"

#include <sys/mount.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "rootfs/guest/hosts_file.h"
#include "rootfs/guest/login_path.h"
#include "rootfs/guest/network.h"

namespace mayfly::rootfs {
namespace {

namespace fs = std::filesystem;
using base::check;

struct Mount {
  const char* source;
  const char* target;
  const char* type;
  unsigned long flags;
  const char* options;
};

constexpr unsigned long kPlainFiles = MS_NOSUID | MS_NODEV;
constexpr unsigned long kKernelFiles = kPlainFiles | MS_NOEXEC;

// The disk lasts no longer than the memory does, so nothing is gained by writing to it early.
constexpr Mount kDisk{"/dev/vda", "/disk", "ext4", MS_NOATIME,
                      "nobarrier,noauto_da_alloc,noinit_itable"};
constexpr Mount kDevices{"devtmpfs", "/dev", "devtmpfs", MS_NOSUID, "mode=755"};
constexpr std::array kMounts = {
    kDevices,
    Mount{"devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
    Mount{"shm", "/dev/shm", "tmpfs", kPlainFiles, "mode=1777"},
    Mount{"proc", "/proc", "proc", kKernelFiles, ""},
    Mount{"sysfs", "/sys", "sysfs", kKernelFiles, ""},
    Mount{"cgroup2", "/sys/fs/cgroup", "cgroup2", kKernelFiles, "favordynmods"},
    // The rest of /run is the image's, as in a container: packages keep folders there.
    Mount{"run", kRunFolder, "tmpfs", kPlainFiles, "mode=755,size=20%"},
};

constexpr std::array<std::pair<const char*, const char*>, 4> kLinks = {{
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
}};

constexpr std::array<std::pair<const char*, const char*>, 4> kSettings = {{
    {"/sys/fs/cgroup/cgroup.subtree_control", "+cpu +memory +pids"},
    // Each character on the console is a VM exit, and this report has a line for every process.
    {"/proc/sys/vm/oom_dump_tasks", "0"},
    // Free memory goes back to the host in runs of 2 MiB, which are easier to find than those of 4.
    {"/sys/module/page_reporting/parameters/page_reporting_order", "9"},
    // Pages on a CPU's own free list are not reported. Left to itself, that list grows to an eighth
    // of RAM, and does not shrink while the guest is idle.
    {"/proc/sys/vm/percpu_pagelist_high_fraction", "128"},
}};

constexpr rlimit kOpenFiles{.rlim_cur = 65536, .rlim_max = 524288};

/// Cgroups limit processes. This limit would be shared by all of a confined user's commands.
constexpr rlimit kProcesses{.rlim_cur = RLIM_INFINITY, .rlim_max = RLIM_INFINITY};

void mount(const Mount& what) {
  fs::create_directories(what.target);
  check(::mount(what.source, what.target, what.type, what.flags, what.options),
        "cannot mount {} on {}", what.source, what.target);
}

/// The initramfs cannot be unmounted, so the disk is moved on top of it.
void switch_to_disk() {
  mount(kDevices);
  mount(kDisk);
  fs::current_path(kDisk.target);
  check(::mount(".", "/", nullptr, MS_MOVE, nullptr), "cannot move the disk to /");
  check(::chroot("."), "cannot make the disk the root");
}

void install_our_files(const base::Fd& initramfs) {
  const fs::path source = fmt::format("/dev/fd/{}", initramfs.get());
  fs::copy(source / "interpreter", fs::path(kRunFolder) / "_mayfly");
  fs::copy(source / "reseeders", kReseedersFolder);
}

/// What programs count on, and a bare image may lack.
void furnish() {
  std::error_code ignored;
  for (const char* folder : {"/etc/ssl/certs", "/usr/local/share/ca-certificates", kWorkspace}) {
    fs::create_directories(folder, ignored);
  }
  if (fs::create_directory("/tmp", ignored)) {
    fs::permissions("/tmp", fs::perms::all | fs::perms::sticky_bit);
  }
  prepare_hosts_file();
  restore_path_after("/etc/profile");
}

}  // namespace

void boot() {
  const base::Fd initramfs = base::open_file("/");
  switch_to_disk();
  for (const Mount& each : kMounts) {
    mount(each);
  }
  for (const auto& [link, target] : kLinks) {
    fs::create_symlink(target, link);
  }
  for (const auto& [path, value] : kSettings) {
    base::write_all(base::open_file(path, O_WRONLY).get(), value, path);
  }
  check(::setrlimit(RLIMIT_NOFILE, &kOpenFiles), "cannot raise the limit on open files");
  check(::setrlimit(RLIMIT_NPROC, &kProcesses), "cannot lift the limit on processes");
  install_our_files(initramfs);
  furnish();
  set_up_network();
  fs::current_path(kWorkspace);
}

}  // namespace mayfly::rootfs
