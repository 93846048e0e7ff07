// Runs a test both as root and as an ordinary user who may use /dev/kvm. Needs root.
#pragma once

#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include <gtest/gtest.h>

#include "base/error.h"
#include "base/random.h"

namespace mayfly::tests {

inline constexpr uid_t kOrdinaryUser = 1000;

class AsUser : public testing::TestWithParam<uid_t> {
 protected:
  /// The test gets mounts and a network of its own, so the host's devices keep their modes.
  void SetUp() override {
    base::check(::unshare(CLONE_NEWNS | CLONE_NEWNET), "this test needs root");
    base::check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "cannot mount");
    create_directory(folder);
    base::check(::mount("test", folder.c_str(), "tmpfs", 0, "mode=700"), "cannot mount");
    base::check(::chown(folder.c_str(), GetParam(), GetParam()), "cannot give a folder away");
    for (const std::filesystem::path device : {"/dev/kvm", "/dev/net/tun"}) {
      const auto copy = folder / base::random_hex(4);
      struct stat status{};
      base::check(::stat(device.c_str(), &status), "cannot find {}", device.string());
      base::check(::mknod(copy.c_str(), S_IFCHR, status.st_rdev), "cannot copy a device");
      base::check(::chmod(copy.c_str(), 0666), "cannot open a device up");
      base::check(::mount(copy.c_str(), device.c_str(), nullptr, MS_BIND, nullptr), "cannot mount");
    }
    prepare_as_root();
    become(GetParam());
  }

  void TearDown() override {
    become(0);
    ::umount2(folder.c_str(), MNT_DETACH);
    remove(folder);
  }

  virtual void prepare_as_root() {}

  static bool is_root() { return GetParam() == 0; }

  /// The saved ids stay root's, which is the way back. A program that is started loses them.
  static void become(uid_t id) {
    base::check(::setresuid(0, 0, 0), "cannot become root");
    base::check(::setresgid(id, id, 0), "cannot change group");
    base::check(::setresuid(id, id, 0), "cannot change user");
    ::prctl(PR_SET_DUMPABLE, 1);
  }

  /// Only the user can look into it.
  const std::filesystem::path folder = "/tmp/a jail " + base::random_hex(8);
};

inline std::string name_of_user(const testing::TestParamInfo<uid_t>& user) {
  return user.param == 0 ? "Root" : "OrdinaryUser";
}

}  // namespace mayfly::tests
