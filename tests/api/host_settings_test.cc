#include "api/cli/host_settings.h"

#include <fstream>
#include <map>

#include <gmock/gmock.h>

#include "base/units.h"
#include "tests/agent/scratch.h"

namespace mayfly::api::cli {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

/// Starts as an Intel server with nothing to mend, whose agent is not root.
class MadeUpHost : public testing::Test {
 protected:
  MadeUpHost() {
    set("proc/sys/kernel/osrelease", "6.12.38+deb13-amd64");
    set("proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu vmx tsc");
    set("proc/kallsyms", "0000000000000000 T kvm_mmu_post_init_vm\t[kvm]");
    set("proc/self/status", "Name:\tmayfly\nUid:\t1000\t1000\t1000\t1000");
    set("proc/self/cgroup", "0::/user.slice/agent.scope");
    set_limits("unlimited", "524288", "8388608");
    mount("");
    set("sys/module/kvm/parameters/nx_huge_pages", "never");
    set("sys/module/kvm/parameters/tdp_mmu", "Y");
    set("sys/module/kvm_intel/parameters/ept", "Y");
    set("sys/devices/system/cpu/vulnerabilities/itlb_multihit", "Not affected");
    set("sys/devices/system/cpu/cpufreq/policy0/scaling_governor", "performance");
    set("sys/devices/system/clocksource/clocksource0/current_clocksource", "tsc");
    set("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never");
    set("sys/fs/cgroup/user.slice/agent.scope/pids.max", "max");
    set("proc/sys/kernel/io_uring_disabled", "0");
    set("proc/sys/kernel/pid_max", "4194304");
  }

  void set(const agent::Path& file, const std::string& text) const {
    create_directories((host.root / file).parent_path());
    std::ofstream(host.root / file) << text << "\n";
  }

  void set_limits(const std::string& processes, const std::string& files,
                  const std::string& locked) const {
    set("proc/self/limits", "Limit Soft Limit Hard Limit Units\nMax processes  " + processes +
                                "  unlimited  processes\nMax open files  1024  " + files +
                                "  files\nMax locked memory  " + locked + "  unlimited  bytes");
  }

  void mount(const std::string& more, const std::string& cgroup_options = "rw") const {
    set("proc/self/mountinfo",
        "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
        "2 1 0:27 / /sys/fs/cgroup rw - cgroup2 cgroup2 " +
            cgroup_options + "\n" + more);
  }

  /// For each setting that has a remedy, its detail and then that.
  std::map<std::string, std::string> faults() const {
    std::map<std::string, std::string> found;
    for (const HostSetting& each : check_host_settings(host)) {
      if (!each.remedy.empty()) {
        found[each.name] = each.detail + ". " + each.remedy;
      }
    }
    return found;
  }

  static auto is_only(const std::string& name, const std::string& text) {
    return ElementsAre(Pair(name, HasSubstr(text)));
  }

  agent::DraftFolder folder = agent::scratch_folder();
  HostToCheck host{.root = folder.path(),
                   .state_folder = "/var/lib/may fly/state",
                   .cache_folder = "/var/cache/mayfly",
                   .memory_bytes = 64 * base::kGiB};
};

TEST_F(MadeUpHost, AWellTunedOneHasNothingToMend) {
  EXPECT_THAT(faults(), IsEmpty());
  EXPECT_EQ(check_host_settings(host).back().detail, "none is in the way of 8192 sandboxes");
}

TEST_F(MadeUpHost, WhatIsHiddenOrGarbledIsNoFault) {
  host.root /= "elsewhere";
  EXPECT_THAT(faults(), IsEmpty());
  for (const char* file : {"proc/self/mountinfo", "proc/self/limits", "proc/sys/kernel/pid_max",
                           "sys/kernel/mm/transparent_hugepage/enabled"}) {
    set(file, "- \\4 ][ -\nMax open files\n1 2 3 4 \\ - a b");
  }
  EXPECT_THAT(faults(), IsEmpty());
}

TEST_F(MadeUpHost, AKernelIsComparedByNumber) {
  for (const char* old : {"6.1.0-37-amd64", "6.8.0-60-generic", "5.15.0"}) {
    set("proc/sys/kernel/osrelease", old);
    EXPECT_THAT(faults(), is_only("host kernel", "Install Linux 6.12")) << old;
  }
  set("proc/sys/kernel/osrelease", "6.11.0");
  EXPECT_THAT(faults(), IsEmpty());
}

TEST_F(MadeUpHost, FavordynmodsIsNamedOnlyWhereKvmMovesAThread) {
  set("sys/devices/system/cpu/vulnerabilities/itlb_multihit", "KVM: Mitigation: Split huge pages");
  set("sys/module/kvm/parameters/nx_huge_pages", "Y");
  EXPECT_THAT(faults(), IsEmpty());
  set("proc/kallsyms", "0000000000000000 t kvm_vm_create_worker_thread\t[kvm]");
  EXPECT_THAT(faults(), is_only("favordynmods", "remount,favordynmods"));
  mount("", "rw,nsdelegate,favordynmods");
  EXPECT_THAT(faults(), IsEmpty());
  mount("");
  set("sys/module/kvm/parameters/nx_huge_pages", "never");
  EXPECT_THAT(faults(), IsEmpty());
}

TEST_F(MadeUpHost, AMitigationIsCalledNeedlessOnlyOnACpuWithoutTheFault) {
  set("sys/module/kvm/parameters/nx_huge_pages", "N");
  EXPECT_THAT(faults(), is_only("nx_huge_pages", "nx_huge_pages=never"));
  remove(host.root / "sys/devices/system/cpu/vulnerabilities/itlb_multihit");
  EXPECT_THAT(faults(), IsEmpty());
}

TEST_F(MadeUpHost, AvicIsNamedOnlyWhereItDropsPages) {
  set("sys/module/kvm_amd/parameters/avic", "Y");
  EXPECT_THAT(faults(), IsEmpty());
  set("proc/sys/kernel/osrelease", "6.11.0-26-generic");
  EXPECT_THAT(faults(), is_only("avic", "avic=0"));
}

TEST_F(MadeUpHost, PagingInSoftwareIsNamedByItsCause) {
  set("sys/module/kvm/parameters/tdp_mmu", "N");
  EXPECT_THAT(faults(), is_only("nested paging", "kvm.tdp_mmu=1"));
  set("sys/module/kvm_intel/parameters/ept", "N");
  EXPECT_THAT(faults(), is_only("nested paging", "ept=0"));
  remove_all(host.root / "sys/module/kvm_intel");
  set("sys/module/kvm_amd/parameters/npt", "0");
  EXPECT_THAT(faults(), is_only("nested paging", "npt=0"));
}

TEST_F(MadeUpHost, EachSlowSettingComesWithItsRemedy) {
  set("proc/cpuinfo", "flags\t\t: fpu vmx hypervisor");
  set("sys/devices/system/cpu/cpufreq/policy7/scaling_governor", "powersave");
  set("sys/devices/system/clocksource/clocksource0/current_clocksource", "kvm-clock");
  set("sys/devices/system/clocksource/clocksource0/available_clocksource", "kvm-clock tsc ");
  set("sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]");
  set("proc/sys/kernel/io_uring_disabled", "2");
  EXPECT_THAT(faults(), ElementsAre(Pair("bare metal", HasSubstr("physical")),
                                    Pair("clock source", HasSubstr("clocksource=tsc")),
                                    Pair("cpu governor", HasSubstr("powersave, so")),
                                    Pair("huge pages", HasSubstr("echo madvise")),
                                    Pair("io_uring_disabled", HasSubstr("io_uring_disabled=0"))));
}

TEST_F(MadeUpHost, TheStateFolderIsJudgedByItsOwnMount) {
  mount("3 1 0:50 / /var/lib/may rw - nfs4 server:/x rw");
  EXPECT_THAT(faults(), IsEmpty());
  mount("3 1 0:50 / /var rw - nfs4 server:/x rw");
  EXPECT_THAT(faults(), is_only("state storage", "nfs4"));
  mount("3 1 0:50 / /var/lib/may\\040fly rw - tmpfs tmpfs rw");
  EXPECT_THAT(faults(), ElementsAre(Pair("state storage", HasSubstr("take RAM")),
                                    Pair("template links", HasSubstr("copied"))));

  mount("");
  set("sys/block/sda/queue/rotational", "1");
  set("sys/block/sda/sda1/partition", "1");
  create_directories(host.root / "sys/dev/block");
  create_directory_symlink("../../block/sda/sda1", host.root / "sys/dev/block/8:1");
  EXPECT_THAT(faults(), is_only("state storage", "rotating"));
}

TEST_F(MadeUpHost, ALimitIsNamedOnlyIfMemoryWouldHoldMoreSandboxes) {
  set("proc/sys/user/max_net_namespaces", "1000");
  EXPECT_THAT(faults(),
              ElementsAre(Pair("max_net_namespaces",
                               AllOf(HasSubstr("about 500 sandboxes"),
                                     HasSubstr("sysctl user.max_net_namespaces=32768")))));
  host.memory_bytes = 2 * base::kGiB;
  EXPECT_THAT(faults(), IsEmpty());
  set_limits("unlimited", "1024", "8388608");
  EXPECT_THAT(faults(), is_only("descriptors", "LimitNOFILE="));
}

TEST_F(MadeUpHost, AUsersLimitsDoNotHoldRoot) {
  host.rings_are_locked = true;
  set("sys/fs/cgroup/user.slice/pids.max", "4096");
  set_limits("4096", "524288", "8388608");
  EXPECT_THAT(faults(), ElementsAre(Pair("locked memory", HasSubstr("512 VMs")),
                                    Pair("pids.max", HasSubstr("TasksMax=")),
                                    Pair("processes", HasSubstr("LimitNPROC="))));
  set("proc/self/status", "Uid:\t0\t0\t0\t0");
  EXPECT_THAT(faults(), IsEmpty());
}

}  // namespace
}  // namespace mayfly::api::cli
