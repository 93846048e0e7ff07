#include "base/namespaces.h"

#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::base {
namespace {

bool write_setting(const char* path, std::string_view value) {
  const Fd file(::open(path, O_WRONLY | O_CLOEXEC));
  return file && ::write(file.get(), value.data(), value.size()) >= 0;
}

bool setting_is(const char* path, char value) {
  const Fd file(::open(path, O_RDONLY | O_CLOEXEC));
  char first = 0;
  return file && ::read(file.get(), &first, 1) == 1 && first == value;
}

std::string_view remedy(int code) {
  if (code == ENOSPC) {
    return "The host allows no more namespaces: raise the sysctls user.max_user_namespaces, "
           "user.max_net_namespaces and their like";
  }
  if (code != EPERM && code != EACCES && code != EINVAL && code != ENOSYS) {
    return "The jail needs /proc, and room for more processes and namespaces";
  }
  if (::geteuid() != 0 && setting_is("/proc/sys/kernel/unprivileged_userns_clone", '0')) {
    return "Only root may make user namespaces here: set the sysctl "
           "kernel.unprivileged_userns_clone to 1";
  }
  if (::geteuid() != 0 &&
      setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", '1')) {
    return "AppArmor restricts user namespaces here: give mayfly, mayfly-vmm and mayfly-net a "
           "profile with the "
           "rule \"userns,\", or set the sysctl kernel.apparmor_restrict_unprivileged_userns to 0";
  }
  return "The jail needs namespaces, which a container, a chroot or a service's settings can "
         "forbid: allow unshare, mount and pivot_root there (for Docker, --privileged)";
}

}  // namespace

bool is_host_root() {
  // Only the first user namespace maps every id.
  return ::geteuid() == 0 &&
         trim(read_file("/proc/self/uid_map", 16 * kKiB)).ends_with(" 4294967295");
}

IdentityMap::IdentityMap()
    : user_(fmt::format("{0} {0} 1", ::geteuid())), group_(fmt::format("{0} {0} 1", ::getegid())) {}

bool IdentityMap::apply() const {
  return write_setting("/proc/self/uid_map", user_) &&
         write_setting("/proc/self/setgroups", "deny") &&
         write_setting("/proc/self/gid_map", group_);
}

void fail_namespace(std::string_view action, int code) {
  fail(ErrorKind::kSystem, "cannot {}: {}. {}.", action, describe_errno(code), remedy(code));
}

}  // namespace mayfly::base
