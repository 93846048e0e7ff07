#include "rootfs/guest/account.h"

#include <cstdlib>
#include <filesystem>

#include "base/file.h"
#include "tests/support/errors.h"

namespace mayfly::rootfs {
namespace {

class Accounts : public testing::Test {
 public:
  Accounts() {
    ::mkdtemp(etc.data());
    base::replace_file(etc + "/passwd", "junk\napp:x:1234:1235::/home/app:/bin/sh\n");
    base::replace_file(etc + "/group", "app:x:1235:\naudio:x:29:other,app\nvideo:x:44:apple\n");
  }
  ~Accounts() override { std::filesystem::remove_all(etc); }

  std::string find(std::string_view spec) const {
    const Account account = find_account(spec, etc);
    std::string text =
        fmt::format("{} {} {}:{}", account.name, account.home, account.user, account.group);
    for (const gid_t group : account.other_groups) {
      text += fmt::format(",{}", group);
    }
    return text;
  }

  std::string etc = testing::TempDir() + "etc-XXXXXX";
};

TEST_F(Accounts, AreFoundByNameOrNumberWithTheirGroups) {
  EXPECT_EQ(find("app"), "app /home/app 1234:1235,29");
  EXPECT_EQ(find("1234"), find("app"));
  EXPECT_EQ(find("app:"), find("app"));
}

TEST_F(Accounts, HaveOnlyTheGroupThatIsNamed) {
  EXPECT_EQ(find("app:video"), "app /home/app 1234:44");
  EXPECT_EQ(find("app:7"), "app /home/app 1234:7");
}

TEST_F(Accounts, NeedNoEntryForRootOrANumber) {
  EXPECT_EQ(find(""), "root /root 0:0");
  EXPECT_EQ(find("root:root"), find(""));
  EXPECT_EQ(find("65532:65532"), "65532 / 65532:65532");
}

TEST_F(Accounts, NeverFallBackOnRoot) {
  for (const char* spec : {"nobody", "app:nothing", "-1", "4294967295", "4294967296", "12x"}) {
    EXPECT_THAT([&] { find(spec); }, tests::fails_with(base::ErrorKind::kInvalid, "does not have"));
  }
}

}  // namespace
}  // namespace mayfly::rootfs
