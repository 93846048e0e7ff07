// The image's users, as its /etc/passwd and /etc/group have them.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

namespace mayfly::rootfs {

struct Account {
  uid_t user = 0;
  gid_t group = 0;
  std::vector<gid_t> other_groups;
  std::string name = "root";
  std::string home = "/root";
};

/// `spec` is USER[:GROUP], as in a container image, and empty for root. A number needs no entry.
Account find_account(std::string_view spec, const std::string& etc = "/etc");

}  // namespace mayfly::rootfs
