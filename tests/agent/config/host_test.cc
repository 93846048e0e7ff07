#include "agent/config/host.h"

#include <cerrno>

#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

TEST(ChooseAccel, RefusesToEmulateWhereOnlyAPermissionIsMissing) {
  for (const int code : {EACCES, EPERM}) {
    const KvmProbe probe{.cpu_has_virtualisation = true, .open_error = code};
    EXPECT_THAT([&] { choose_accel(Accel::kAuto, probe); },
                tests::fails_with(base::ErrorKind::kSystem, "the \"kvm\" group"));
    EXPECT_EQ(choose_accel(Accel::kEmulated, probe), Accel::kEmulated);
  }
}

TEST(ChooseAccel, EmulatesOnlyOnAMachineWithoutKvm) {
  EXPECT_EQ(choose_accel(Accel::kAuto, {true, 0}), Accel::kKvm);
  EXPECT_EQ(choose_accel(Accel::kAuto, {true, ENOENT}), Accel::kEmulated);
  EXPECT_EQ(choose_accel(Accel::kAuto, {false, 0}), Accel::kEmulated);
  EXPECT_EQ(choose_accel(Accel::kAuto, {false, EACCES}), Accel::kEmulated);
  const auto insist = [] { choose_accel(Accel::kKvm, {true, ENOENT}); };
  EXPECT_THAT(insist, tests::fails_with(base::ErrorKind::kSystem, "kvm_intel"));
}

}  // namespace
}  // namespace mayfly::agent
