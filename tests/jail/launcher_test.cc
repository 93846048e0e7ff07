// The agent's part of the jail: cgroups, and a whole agent run by an ordinary user.
#include <sys/wait.h>

#include <array>
#include <set>
#include <sstream>

#include <gmock/gmock.h>

#include "agent/runtime/cgroups.h"
#include "agent/runtime/process_spawner.h"
#include "agent/templates/recipes.h"
#include "base/text.h"
#include "tests/jail/as_user.h"
#include "tests/jail/run_probe.h"
#include "tests/support/errors.h"
#include "tests/vmm/vmm_process.h"

namespace mayfly::tests {
namespace {

namespace fs = std::filesystem;
using agent::CgroupTree;
using testing::IsEmpty;

const fs::path kTop = "/sys/fs/cgroup";

std::string text_of(const fs::path& file) {
  return std::string(base::trim(base::read_file(file, base::kMiB)));
}

fs::path cgroup_of(pid_t id) {
  return kTop / text_of(fmt::format("/proc/{}/cgroup", id)).substr(sizeof("0::"));
}

void move_to(const fs::path& cgroup) {
  base::write_all(base::open_file(cgroup / "cgroup.procs", O_WRONLY).get(), "0", "cgroup.procs");
}

/// Root stays where it is. The ordinary user is given a cgroup, as systemd would delegate one.
class Launcher : public AsUser {
 protected:
  void prepare_as_root() override {
    create_directory(delegated);
    for (const char* name : {"", "cgroup.procs", "cgroup.subtree_control"}) {
      ASSERT_EQ(::chown((delegated / name).c_str(), kOrdinaryUser, kOrdinaryUser), 0);
    }
    if (!is_root()) {
      move_to(delegated);
    }
  }

  void TearDown() override {
    EXPECT_THAT(trees(), IsEmpty());
    EXPECT_EQ(text_of(delegated / "cgroup.subtree_control"), "");
    AsUser::TearDown();
    move_to(home);
    remove(delegated);
  }

  std::vector<fs::path> trees() const {
    std::vector<fs::path> found;
    for (const fs::path& entry : fs::directory_iterator(is_root() ? kTop : delegated)) {
      if (entry.filename().string().starts_with("mayfly-agent-")) {
        found.push_back(entry);
      }
    }
    return found;
  }

  static Outcome probe_in(const agent::Cgroup& cgroup, const char* attempt, int amount) {
    base::Command command = probe_command("jail", attempt, std::to_string(amount));
    command.own_pid_namespace = true;
    const base::Fd place = cgroup.open();
    command.cgroup = place.get();
    return run_to_end(command);
  }

  const fs::path home = cgroup_of(::getpid());
  const fs::path delegated = kTop / ("test-" + base::random_hex(4));
};

INSTANTIATE_TEST_SUITE_P(As, Launcher, testing::Values(0, kOrdinaryUser), name_of_user);

TEST_P(Launcher, ACgroupHoldsAProcessToItsMemoryAndThreads) {
  CgroupTree tree;
  EXPECT_EQ(tree.controllers(), "cpu memory pids");
  const auto cgroup = tree.take();
  cgroup->fit(1, 2 * base::kMiB);
  EXPECT_EQ(probe_in(*cgroup, "fill", 8).output, "done");
  EXPECT_EQ(probe_in(*cgroup, "fill", 128).status, 128 + SIGKILL);

  cgroup->fit(1, 256 * base::kMiB);
  EXPECT_EQ(probe_in(*cgroup, "threads", 40).output, "done");
  EXPECT_EQ(probe_in(*cgroup, "threads", 300).output, "resource temporarily unavailable");
}

TEST_P(Launcher, SaysWhichProtectionsAreOn) {
  const auto those_on = [](bool jailed) {
    std::string names;
    for (const auto& each : agent::find_protections({built("../../bin/mayfly-vmm"), jailed})) {
      names += each.is_on ? each.name + "; " : "";
    }
    return names;
  };
  EXPECT_EQ(those_on(true), is_root() ? "namespaces; own uid; seccomp; io_uring; "
                                      : "namespaces; seccomp; io_uring; ");
  EXPECT_EQ(those_on(false), "seccomp; io_uring; ");
  EXPECT_THAT([] { agent::find_protections({built("jail-probe")}); },
              fails_with(base::ErrorKind::kSystem, "cannot start a VMM"));
}

using RootsLauncher = Launcher;
INSTANTIATE_TEST_SUITE_P(As, RootsLauncher, testing::Values(0), name_of_user);

TEST_P(RootsLauncher, RemovesTheTreeOfAnAgentThatWasKilledAndNoOther) {
  CgroupTree living;
  if (const pid_t child = ::fork(); child == 0) {
    const CgroupTree abandoned;
    ::raise(SIGKILL);
  } else {
    ::waitpid(child, nullptr, 0);
  }
  ASSERT_EQ(trees().size(), 2);
  std::ignore = CgroupTree();
  EXPECT_EQ(trees().size(), 1);
  EXPECT_EQ(probe_in(*living.take(), "throw", 0).output, "done");
}

fs::path network_of(const std::string& process) {
  return fs::read_symlink(fs::path("/proc") / process / "ns/net");
}

agent::Task<> until_jailed(agent::VmmProcess& vmm) {
  co_await vmm.until_ready();
  control::send(vmm.control, control::Measure());
  await_readable(vmm.control);
}

agent::Task<> kill_vmm(agent::VmmProcess& vmm) { co_await vmm.kill(); }

TEST_P(RootsLauncher, GivesAVmmTheNetworkOfOneThatHasEndedAndNeverOfOneThatRuns) {
  agent::ProcessSpawner spawner({built("../../bin/mayfly-vmm")});
  std::set<fs::path> networks = {network_of("self")};
  std::vector<std::unique_ptr<agent::VmmProcess>> vmms;
  const auto start = [&] {
    agent::run_loop(until_jailed(*vmms.emplace_back(spawner.spawn())));
    return network_of(std::to_string(vmms.back()->id()));
  };
  const fs::path first = start();
  networks.insert(first);
  for (int count = 0; count < 3; ++count) {
    EXPECT_TRUE(networks.insert(start()).second);
  }
  agent::run_loop(kill_vmm(*vmms.front()));
  vmms.front().reset();
  EXPECT_EQ(start(), first);
}

TEST_P(RootsLauncher, LeavesANetworkToAVmmThatLivesLong) {
  const auto name_of = [](const agent::EmptyNetworks::Loan& loan) {
    return fs::read_symlink(fmt::format("/proc/self/fd/{}", loan.descriptor));
  };
  const fs::path own = network_of("thread-self");
  agent::EmptyNetworks patient(1, std::chrono::hours(1));
  EXPECT_NE(name_of(patient.lend().value()), own);
  EXPECT_FALSE(patient.lend());

  agent::EmptyNetworks hasty(1, std::chrono::seconds(0));
  const auto first = hasty.lend().value();
  // The kernel would use the name again if nothing held the namespace.
  const base::Fd held(::dup(first.descriptor));
  const fs::path first_name = name_of(first);
  const auto second = hasty.lend().value();
  const base::Fd held_too(::dup(second.descriptor));
  const fs::path second_name = name_of(second);
  EXPECT_NE(second_name, first_name);
  hasty.take_back(first);
  EXPECT_NE(name_of(hasty.lend().value()), second_name);
  EXPECT_EQ(network_of("thread-self"), own);
}

using UsersLauncher = Launcher;
INSTANTIATE_TEST_SUITE_P(As, UsersLauncher, testing::Values(kOrdinaryUser), name_of_user);

TEST_P(UsersLauncher, LeavesAloneACgroupThatItShares) {
  const base::Process neighbour({.argv = {"sleep", "600"}});
  EXPECT_THAT([] { CgroupTree(); }, fails_with(base::ErrorKind::kSystem, "Delegate=yes"));
}

/// Puts an input that the test was given where the agent looks for what `recipe` builds.
void lend(const agent::Recipe& recipe, const char* name, const char* variable) {
  const fs::path output = agent::output_of(recipe);
  create_directories(output);
  create_symlink(fs::path(agent::environment(variable).value()), output / name);
  base::replace_file(output / "id", "lent");
}

TEST_P(UsersLauncher, AWholeAgentRunsACallInAJailedAndLimitedVmm) {
  for (const char* name : {"XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"}) {
    ::setenv(name, (folder / name).c_str(), 1);
  }
  lend(agent::guest_kernel_recipe(), "vmlinux", "MAYFLY_TEST_KERNEL");
  lend(agent::image_recipe("base"), "image", "MAYFLY_TEST_IMAGE");
  become(0);
  ASSERT_EQ(run_to_end({.argv = {"ip", "link", "set", "lo", "up"}}).status, 0);
  become(kOrdinaryUser);

  const std::string mayfly = built("../../bin/mayfly");
  base::Pipe log = base::make_pipe();
  // The agent has to be alone in its cgroup by the time that it looks.
  const base::Pipe gate = base::make_pipe();
  base::Process agent({.argv = {"sh", "-c", "read go && exec \"$@\"", "sh", mayfly, "serve",
                                "--accel", "kvm", "--listen", "127.0.0.1:0"},
                       .descriptors = {gate.reader.get(), -1, log.writer.get()}});
  log.writer = {};
  become(0);
  move_to(home);
  become(kOrdinaryUser);
  base::write_all(gate.writer.get(), "\n", "a pipe");
  Lines lines(std::move(log.reader));
  while (!lines.next().contains("listening on")) {
  }

  base::Pipe input = base::make_pipe();
  base::Pipe output = base::make_pipe();
  base::Process call({.argv = {mayfly, "run", "--template", "base", "--lang", "shell", "--timeout",
                               "300", "-c", "echo $((6 * 7)); cat"},
                      .descriptors = {input.reader.get(), output.writer.get(), STDERR_FILENO}});
  output.writer = {};
  // The template is baked first, which takes minutes on a busy host, so this has no deadline.
  std::array<char, 16> printed;
  ASSERT_EQ(base::read_some(output.reader.get(), printed, "the call's output"), "42\n");

  std::stringstream children;
  for (const fs::path& thread : fs::directory_iterator(fmt::format("/proc/{}/task", agent.id()))) {
    children << text_of(thread / "children") << ' ';
  }
  int running = 0;
  for (pid_t vmm = 0; children >> vmm;) {
    if (text_of(fmt::format("/proc/{}/comm", vmm)) == "mayfly-net") {
      continue;
    }
    EXPECT_TRUE(fs::is_empty(fmt::format("/proc/{}/root", vmm)));
    const fs::path cgroup = cgroup_of(vmm);
    EXPECT_EQ(cgroup.parent_path(), trees().at(0));
    EXPECT_EQ(text_of(cgroup / "pids.max"), "256");
    if (std::stoi(text_of(cgroup / "pids.current")) > 1) {
      EXPECT_THAT(text_of(cgroup / "cpu.max"), testing::MatchesRegex("[0-9]+ 100000"));
      EXPECT_NE(text_of(cgroup / "memory.max"), "max");
      ++running;
    }
  }
  EXPECT_EQ(running, 1);

  input.writer = {};
  EXPECT_EQ(call.wait(), 0);
  agent.signal(SIGTERM);
  EXPECT_EQ(agent.wait(), 0) << lines.rest();
}

}  // namespace
}  // namespace mayfly::tests
