// What the guest makes of an image's /etc.

#include <cstdlib>
#include <filesystem>

#include <gmock/gmock.h>

#include "base/file.h"
#include "base/process.h"
#include "base/units.h"
#include "rootfs/guest/hosts_file.h"
#include "rootfs/guest/login_path.h"

namespace mayfly::rootfs {
namespace {

class ImageFiles : public testing::Test {
 public:
  ImageFiles() {
    ::mkdtemp(root.data());
    etc = root + "/etc";
    std::filesystem::create_directory(etc);
  }
  ~ImageFiles() override { std::filesystem::remove_all(root); }

  std::string read(const char* name) const { return base::read_file(etc + name, base::kKiB); }

  std::string path_after_profile(std::vector<std::string> env) const {
    const base::Fd out = base::open_file(etc + "/out", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    base::Process({.argv = {"/bin/sh", "-uc", R"(. "$0"; printf %s "$PATH")", etc + "/profile"},
                   .env = std::move(env),
                   .descriptors = {-1, out.get(), -1}})
        .wait();
    return read("/out");
  }

  std::string root = testing::TempDir() + "image-XXXXXX";
  std::string etc;
};

TEST_F(ImageFiles, HostsHasOnlyTheLatestNameAndKeepsWhatTheImageAndTheCodeWrote) {
  base::replace_file(etc + "/linked", "192.0.2.9 db # not localhost");
  std::filesystem::create_symlink("linked", etc + "/hosts");
  prepare_hosts_file(etc);
  name_in_hosts_file("a-long-name");
  base::replace_file(etc + "/hosts", read("/hosts") + "192.0.2.8 added\n");
  prepare_hosts_file(etc);
  name_in_hosts_file("fork");
  EXPECT_EQ(read("/hosts"),
            "192.0.2.9 db # not localhost\n127.0.0.1 localhost\n::1 localhost\n"
            "192.0.0.2\tfork\t# this sandbox\n192.0.2.8 added\n");
}

TEST_F(ImageFiles, HostsIsLeftAloneOnlyWhereAModuleResolvesTheName) {
  base::replace_file(etc + "/nsswitch.conf", "hosts: files myhostname dns\n");
  prepare_hosts_file(etc);
  name_in_hosts_file("first");
  EXPECT_THAT(read("/hosts"), testing::HasSubstr("first"));

  std::filesystem::create_directories(root + "/usr/lib/x86_64-linux-gnu");
  base::replace_file(root + "/usr/lib/x86_64-linux-gnu/libnss_myhostname.so.2", "");
  prepare_hosts_file(etc);
  name_in_hosts_file("second");
  EXPECT_THAT(read("/hosts"), testing::Not(testing::HasSubstr("second")));
}

TEST_F(ImageFiles, AProfileThatResetsThePathGetsItBackAndOneThatAddsToItIsObeyed) {
  const std::vector<std::string> own = {"PATH=/a b:/bin", "MAYFLY_PATH=/a b:/bin"};
  base::replace_file(etc + "/profile", "PATH=/usr/bin");
  restore_path_after(etc + "/profile");
  const std::string once = read("/profile");
  restore_path_after(etc + "/profile");
  EXPECT_EQ(read("/profile"), once);
  EXPECT_EQ(path_after_profile(own), "/a b:/bin:/usr/bin");
  EXPECT_EQ(path_after_profile({"PATH=/bin"}), "/usr/bin");

  base::replace_file(etc + "/profile", "PATH=/first:$PATH\n");
  restore_path_after(etc + "/profile");
  EXPECT_EQ(path_after_profile(own), "/first:/a b:/bin");
}

}  // namespace
}  // namespace mayfly::rootfs
