// The jail: from inside, with no seccomp to hide behind, and from outside, around the real VMM.
#include <arpa/inet.h>
#include <poll.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include <gmock/gmock.h>

#include "base/text.h"
#include "tests/jail/as_user.h"
#include "tests/jail/run_probe.h"
#include "tests/vmm/vmm_process.h"

namespace mayfly::tests {
namespace {

namespace fs = std::filesystem;
using base::Fd;
using testing::AnyOf;
using testing::HasSubstr;
using testing::StartsWith;

const std::string kMissing = "no such file or directory";
const std::string kForbidden = "operation not permitted";

std::string text_of(const fs::path& file) { return base::read_file(file, base::kMiB); }

void write_text(const fs::path& file, std::string_view text) {
  base::write_all(base::open_file(file, O_WRONLY | O_CREAT).get(), text, file.string());
}

/// What follows `name` on its line of a file in /proc.
std::string field(const fs::path& file, const std::string& name) {
  const std::string text = "\n" + text_of(file);
  const std::size_t start = text.find("\n" + name) + name.size() + 1;
  return std::string(base::trim(text.substr(start, text.find('\n', start) - start)));
}

fs::path proc(pid_t id) { return fs::path("/proc") / std::to_string(id); }

std::string vmm_program() { return built("../../bin/mayfly-vmm"); }

class Jail : public AsUser {
 protected:
  void prepare_as_root() override {
    ASSERT_EQ(run_to_end({.argv = {"ip", "link", "set", "lo", "up"}}).status, 0);
    const base::Command add_tap{.argv = {"ip", "tuntap", "add", "tap0", "mode", "tap",
                                         is_root() ? "group" : "user", std::to_string(GetParam())}};
    ASSERT_EQ(run_to_end(add_tap).status, 0);
  }

  static void expect_jailed(pid_t id) {
    for (const char* kind : {"user", "mnt", "pid", "net", "ipc", "uts"}) {
      EXPECT_NE(read_symlink(proc(id) / "ns" / kind),
                fs::read_symlink(proc(::getpid()) / "ns" / kind));
    }
    struct statvfs root{};
    ASSERT_EQ(::statvfs((proc(id) / "root").c_str(), &root), 0);
    EXPECT_NE(root.f_flag & ST_RDONLY, 0);
    EXPECT_THAT(field(proc(id) / "limits", "Max core file size"), testing::MatchesRegex("0 +0 .*"));

    const uid_t user = is_root() ? 0x7000'0000 + id : kOrdinaryUser;
    int threads = 0;
    for (const fs::path& thread : fs::directory_iterator(proc(id) / "task")) {
      const fs::path status = thread / "status";
      EXPECT_THAT(field(status, "Uid:"), StartsWith(fmt::format("{0}\t{0}\t{0}\t", user)));
      EXPECT_THAT(field(status, "Gid:"), StartsWith(fmt::format("{0}\t{0}\t{0}\t", user)));
      for (const char* set : {"CapInh:", "CapPrm:", "CapEff:", "CapAmb:"}) {
        EXPECT_EQ(field(status, set), "0000000000000000") << set;
      }
      EXPECT_EQ(field(status, "NoNewPrivs:"), "1");
      EXPECT_EQ(field(status, "Seccomp:"), "2");
      EXPECT_EQ(field(status, "Seccomp_filters:"), "2") << "each thread narrows the process's";
      ++threads;
    }
    EXPECT_GE(threads, 2);
  }

  /// A snapshot, in `folder`, of a guest that echoes until it reads a full stop.
  void save_echoing_guest() const {
    VmmProcess vmm;
    vmm.ask(tiny_guest("echo"));
    ASSERT_EQ(vmm.console().next(), "ready");
    Snapshot snapshot;
    vmm.save(snapshot, false);
    write_text(folder / "state", content_of(snapshot.state));
    write_text(folder / "memory", content_of(snapshot.memory.at(0)));
  }
};

INSTANTIATE_TEST_SUITE_P(As, Jail, testing::Values(0, kOrdinaryUser), name_of_user);

TEST_P(Jail, HoldsNoFileAndTakesNone) {
  write_text(folder / "secret", "");
  ASSERT_EQ(probe("none", "read", folder / "secret"), "done");
  EXPECT_EQ(probe("jail", "read", folder / "secret"), kMissing);
  EXPECT_EQ(probe("jail", "read", "../../.." / folder.relative_path() / "secret"), kMissing);
  EXPECT_EQ(probe("jail", "read", "/proc/self/status"), kMissing);
  EXPECT_EQ(probe("jail", "create", "/new"), "read-only file system");
}

TEST_P(Jail, ShowsOneFolderAtItsUsualPath) {
  const fs::path shown = folder / "shown";
  create_directory(shown);
  write_text(shown / "file", "");
  write_text(folder / "secret", "");
  create_symlink(folder / "secret", shown / "way out");
  create_symlink("shown", folder / "alias");

  const std::string layer = "jail:" + shown.string();
  EXPECT_EQ(probe(layer, "read", shown / "file"), "done");
  EXPECT_EQ(probe(layer, "create", shown / "new"), "done");
  EXPECT_EQ(probe("none", "read", shown / "new"), "done");
  EXPECT_EQ(probe(layer, "read", shown / "../secret"), kMissing);
  EXPECT_EQ(probe(layer, "read", shown / "way out"), kMissing);
  EXPECT_EQ(probe(layer, "create", folder / "new"), "read-only file system");
  EXPECT_EQ(probe("jail:" + (folder / "alias/").string(), "read", folder / "alias/file"), "done");

  const fs::path before = fs::current_path();
  current_path(shown);
  EXPECT_EQ(probe("jail:.", "read", "file"), "done");
  become(0);
  current_path(before);
}

TEST_P(Jail, RefusesAFolderThatIsNoneOrEverything) {
  EXPECT_THAT(probe("jail:/dev/null", "throw"), HasSubstr("not a directory"));
  EXPECT_THAT(probe("jail:/no/such", "throw"), HasSubstr("cannot use /no/such"));
  EXPECT_THAT(probe("jail:", "throw"), HasSubstr("cannot use"));
  EXPECT_THAT(probe("jail:/tmp/..", "throw"), HasSubstr("would hide nothing"));
}

TEST_P(Jail, HidesOtherProcesses) {
  const base::Process other({.argv = {"sleep", "600"}});
  for (const char* attempt : {"see", "signal"}) {
    EXPECT_EQ(probe("none", attempt, std::to_string(other.id())), "done");
    EXPECT_EQ(probe("jail", attempt, std::to_string(other.id())), "no such process");
  }
}

TEST_P(Jail, CannotReachALoopbackListener) {
  const Fd listener(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  ASSERT_EQ(::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(::listen(listener.get(), 1), 0);
  ASSERT_EQ(::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size), 0);
  const std::string port = std::to_string(ntohs(address.sin_port));

  EXPECT_EQ(probe("jail", "connect", port), "network is unreachable");
  pollfd caller{.fd = listener.get(), .events = POLLIN};
  EXPECT_EQ(::poll(&caller, 1, 0), 0);
  EXPECT_EQ(probe("none", "connect", port), "done");
}

TEST_P(Jail, JoinsATapThatExistsButMakesNone) {
  EXPECT_EQ(probe("jail:" + folder.string(), "tap", "tap0"), "done");
  EXPECT_EQ(probe("jail:" + folder.string(), "tap", "tap1"), kForbidden);
}

TEST_P(Jail, GrantsNoCapability) {
  for (const char* attempt : {"capability", "chroot", "raise-limit"}) {
    EXPECT_EQ(probe("jail", attempt), kForbidden) << attempt;
  }
}

TEST_P(Jail, PassesOnHowTheProcessEnded) {
  EXPECT_EQ(run_to_end(probe_command("jail", "abort")).status, 128 + SIGABRT);
  EXPECT_EQ(run_to_end({.argv = {vmm_program(), "--restore", folder, "--jail", folder}}).status, 1);
}

/// util-linux's unshare gives a user namespace that maps nobody, in which no other can be made.
TEST_P(Jail, FailsClosedWhereNamespacesAreForbidden) {
  const Outcome outcome =
      run_to_end({.argv = {"unshare", "--user", vmm_program(), "--control-fd", "0"}});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.output, HasSubstr("cannot make the jail's user namespace: " + kForbidden));
  EXPECT_THAT(outcome.output, HasSubstr("allow unshare"));
}

TEST_P(Jail, HoldsTheAgentsVmmInOneProcessWithOnlyItsDescriptors) {
  VmmProcess vmm;
  vmm.ask(tiny_guest("count", 2));
  vmm.console().next();
  vmm.ask(control::Pause{});
  const pid_t id = vmm.process().id();
  expect_jailed(id);
  EXPECT_TRUE(fs::is_empty(proc(id) / "root"));
  EXPECT_EQ(std::ranges::count(text_of(proc(id) / "mountinfo"), '\n'), 1);
  EXPECT_THAT(field(proc(id) / "status", "NSpid:"), testing::EndsWith("\t1"));
  for (const fs::path& fd : fs::directory_iterator(proc(id) / "fd")) {
    if (std::stoi(fd.filename()) > STDERR_FILENO) {
      EXPECT_THAT(read_symlink(fd).string(),
                  AnyOf("/dev/kvm", StartsWith("anon_inode:"), StartsWith("socket:")));
    }
  }
  vmm.process().signal(SIGTERM);
  EXPECT_EQ(vmm.process().wait(), 128 + SIGTERM);
}

TEST_P(Jail, AVmmUsedAloneKeepsItsConsoleSignalsAndStatus) {
  save_echoing_guest();
  for (const int signal : {0, SIGINT, SIGTERM, SIGKILL}) {
    const base::Pipe keys = base::make_pipe();
    base::Pipe screen = base::make_pipe();
    const Fd stray = base::make_memory_file("stray");
    base::Process parent(
        {.argv = {vmm_program(), "--restore", folder, "--jail", folder},
         .descriptors = {keys.reader.get(), screen.writer.get(), STDERR_FILENO, stray.get()}});
    screen.writer = {};
    Lines console(std::move(screen.reader));
    base::write_all(keys.writer.get(), "hello\n", "the console");
    EXPECT_EQ(console.next(), "hello");

    const std::string parent_id = std::to_string(parent.id());
    const pid_t id = std::stoi(text_of(proc(parent.id()) / "task" / parent_id / "children"));
    expect_jailed(id);
    for (const fs::path& fd : fs::directory_iterator(proc(id) / "fd")) {
      EXPECT_THAT(read_symlink(fd).string(), testing::Not(HasSubstr("stray")));
    }

    signal == 0 ? base::write_all(keys.writer.get(), ".", "the console") : parent.signal(signal);
    console.rest();  // It ends only once the jailed process has.
    siginfo_t end{};
    ASSERT_EQ(::waitid(P_PID, parent.id(), &end, WEXITED | WNOWAIT), 0);
    EXPECT_EQ(end.si_code, signal == 0 ? CLD_EXITED : CLD_KILLED);
    EXPECT_EQ(end.si_status, signal);
  }
}

}  // namespace
}  // namespace mayfly::tests
