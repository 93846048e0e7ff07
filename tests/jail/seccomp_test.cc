// The real filters, with no jail around them, so that only they can be what holds.
#include <linux/if_tun.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <regex>
#include <set>

#include <gmock/gmock.h>

#include "tests/jail/run_probe.h"
#include "vmm/kvm_api.h"

namespace mayfly::tests {
namespace {

using testing::HasSubstr;
using Filters = std::set<std::string>;

const Filters kAll = {"set-up", "set-up+paths", "loop", "loop+paths", "vcpu", "vcpu+paths"};

/// Under `allowing`, the attempt gives `result`. Under every other filter it is fatal, by name.
void expect_only(const Filters& allowing, const std::string& call, const std::string& attempt,
                 const std::string& argument = "", const std::string& result = "done") {
  for (const std::string& filter : kAll) {
    SCOPED_TRACE(filter + " " + attempt + " " + argument);
    const Outcome outcome = run_to_end(probe_command(filter, attempt, argument));
    if (allowing.contains(filter)) {
      EXPECT_EQ(outcome.output, result);
    } else {
      EXPECT_EQ(outcome.status, 128 + SIGSYS);
      EXPECT_THAT(outcome.output, HasSubstr("seccomp forbids system call"));
      EXPECT_THAT(outcome.output, HasSubstr(", " + call));
    }
  }
}

void expect_ioctl_only(const Filters& allowing, unsigned long request) {
  expect_only(allowing, "ioctl(", "ioctl", std::to_string(request), "bad file descriptor");
}

TEST(Seccomp, OnlyThePathBasedLoopOpensFilesAndUnixSockets) {
  expect_only({"set-up+paths", "loop+paths"}, "openat(", "read", "/dev/null");
  expect_only({"set-up+paths", "loop+paths"}, "socket(", "unix-socket");
  expect_only({}, "openat(", "create-setuid", "/dev/null");
}

TEST(Seccomp, NoThreadRunsNewCodeOrMakesARingAProcessOrANetworkSocket) {
  expect_only({}, "mmap(", "map-code");
  expect_only({}, "mprotect(", "make-code");
  expect_only({}, "execve(", "exec");
  expect_only({}, "io_uring_setup(", "ring");
  expect_only({}, "clone(", "fork");
  expect_only({}, "socket(", "connect", "0");
}

TEST(Seccomp, NoThreadSignalsAnotherProcess) {
  expect_only({}, "tgkill(", "signal", std::to_string(::getpid()));
}

TEST(Seccomp, ThreadsStartOnlyBeforeTheGuestDoes) {
  expect_only({"set-up", "set-up+paths"}, "", "threads", "2");
}

TEST(Seccomp, EachThreadHasItsOwnIoctls) {
  expect_ioctl_only({"set-up", "set-up+paths", "vcpu", "vcpu+paths"}, KVM_RUN);
  expect_ioctl_only({"set-up", "set-up+paths", "loop", "loop+paths"}, KVM_GET_REGS);
  expect_ioctl_only({"set-up", "set-up+paths"}, KVM_CREATE_VM);
  expect_ioctl_only({"set-up", "set-up+paths"}, KVM_SET_USER_MEMORY_REGION);
  expect_ioctl_only({"set-up+paths"}, TUNSETIFF);
  expect_ioctl_only({}, TIOCSTI);
  expect_ioctl_only({}, KVM_CREATE_DEVICE);
}

TEST(Seccomp, EveryThreadCanAllocateThrowAndAbort) {
  expect_only(kAll, "", "throw");
  for (const std::string& filter : kAll) {
    EXPECT_EQ(run_to_end(probe_command(filter, "abort")).status, 128 + SIGABRT) << filter;
  }
}

/// Some, such as KVM_SET_TSC_KHZ, are made only on hosts that the tests may never see.
TEST(Seccomp, ThePolicyNamesEveryIoctlOfKvmThatTheSourceDoes) {
  const std::filesystem::path source = SOURCE_DIR "/vmm";
  const std::string policy = base::read_file(source / "jail/policy.cc", base::kMiB);
  const std::string header = base::read_file("/usr/include/linux/kvm.h", base::kMiB);
  std::string code;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(source)) {
    code += entry.is_regular_file() ? base::read_file(entry.path(), base::kMiB) : "";
  }
  const std::regex definition(R"(#define (KVM_\w+)\s+_IO)");
  int used = 0;
  for (std::sregex_iterator at(header.begin(), header.end(), definition), end; at != end; ++at) {
    if (const std::string name = (*at)[1]; code.contains(name + ",")) {
      EXPECT_TRUE(policy.contains(name + ",") || policy.contains(name + "}")) << name;
      ++used;
    }
  }
  EXPECT_GT(used, 30);
}

}  // namespace
}  // namespace mayfly::tests
