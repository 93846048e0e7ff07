// The parts of mayfly-guest that start no process. tests/e2e/ has the rest, inside a VM.

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <thread>

#include "base/file.h"
#include "rootfs/guest/cancellations.h"
#include "rootfs/guest/code_clock.h"
#include "rootfs/guest/command.h"
#include "rootfs/guest/workspace.h"
#include "tests/support/errors.h"

namespace mayfly::rootfs {
namespace {

namespace fs = std::filesystem;
namespace wire = protocol::guest;
using namespace std::string_literals;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using tests::fails_with;
using enum base::ErrorKind;
using enum wire::Language;

TEST(Source, LosesTheByteOrderMarkAndCrlfThatBashWouldTripOver) {
  EXPECT_EQ(clean_source(kShell, "\xEF\xBB\xBFls\r\necho '\r'\r\n"), "ls\necho '\r'\n");
  EXPECT_EQ(clean_source(kNode, "\xEF\xBB\xBF#!/bin/node\r\n"), "#!/bin/node\r\n");
}

TEST(Source, IsOtherwiseLeftAsWritten) {
  EXPECT_EQ(clean_source(kShell, "cat <<E\nGET /\r\nE\n"), "cat <<E\nGET /\r\nE\n");
  EXPECT_EQ(clean_source(kShell, "\n"), "\n");
  EXPECT_EQ(clean_source(kPython, "\xEF\xBB\xBFx\r\n"), "\xEF\xBB\xBFx\r\n");
}

TEST(Environment, LetsARequestReplaceAFixedVariable) {
  const auto environment = environment_with({{"HOME", "/tmp"}, {"A", "b=c"}});
  EXPECT_THAT(environment, testing::IsSupersetOf({"HOME=/tmp", "A=b=c", "LANG=C.UTF-8"}));
  EXPECT_THAT(environment, testing::Not(Contains("HOME=/root")));
}

TEST(Environment, RefusesWhatNoProcessCouldBeGiven) {
  EXPECT_THAT([] { environment_with({{"A=B", ""}}); }, fails_with(kInvalid, "A=B"));
  EXPECT_THAT([] { environment_with({{"A", "\0"s}}); }, fails_with(kInvalid, "NUL"));
  EXPECT_THAT([] { environment_with({{"BIG", std::string(200'000, 'x')}}); },
              fails_with(kTooLarge, "BIG"));
}

TEST(Exec, IsAnArgumentWhileItFitsInOneAndThenAScript) {
  const std::string longest(128 * base::kKiB - 1, 'x');
  EXPECT_EQ(command_for({.command = longest}).arguments.back(), longest);
  const Command command = command_for({.command = longest + "x"});
  EXPECT_EQ(command.arguments.back(), ". /dev/fd/63");
  EXPECT_EQ(command.script, longest + "x");
  EXPECT_THAT([] { command_for({.command = "a\0b"s}); }, fails_with(kInvalid, "NUL"));
}

TEST(Exec, WithATerminalAndNoCommandIsALoginShell) {
  const Command command = command_for({.folder = "below", .terminal = wire::Resize{}});
  EXPECT_THAT(command.arguments, ElementsAre("bash", "-l"));
  EXPECT_THAT(command.environment, Contains("TERM=xterm-256color"));
  EXPECT_EQ(command.folder, "/workspace/below");
}

TEST(CodeClock, StandsStillWhileStoppedAndDoesNotCatchUp) {
  using std::chrono::steady_clock;
  CodeClock::stop();
  const CodeClock::Time stopped_at = CodeClock::now();
  poll_until(CodeClock::after(std::chrono::milliseconds(20)), {});
  CodeClock::stop();
  EXPECT_EQ(CodeClock::now(), stopped_at);
  CodeClock::resume();
  CodeClock::resume();
  const CodeClock::Time now = CodeClock::now();
  EXPECT_GE(steady_clock::now() - now, std::chrono::milliseconds(20));
}

TEST(Cancel, ReachesWhatRunsAndWhatItHasOvertaken) {
  Cancellations all;
  std::optional<Cancellations::Ticket> running(std::in_place, all, "running");
  const std::jthread canceller([&] { all.cancel("running"); });
  pollfd cancelled{.fd = running->fd(), .events = POLLIN};
  EXPECT_EQ(::poll(&cancelled, 1, -1), 1);
  running.reset();

  all.cancel("late");
  EXPECT_THAT([&] { const Cancellations::Ticket late(all, "late"); },
              fails_with(kConflict, "cancelled"));
}

class Workspace : public testing::Test {
 public:
  Workspace() { fs::current_path(::mkdtemp(folder.data())); }

  ~Workspace() override {
    fs::current_path(previous_);
    fs::remove_all(folder);
  }

  static void put(const std::string& path, std::string_view content, bool executable = false) {
    InputFile file({path, executable});
    file.append(content);
    file.finish();
  }

  std::vector<wire::Message> messages_for(const std::string& path) const {
    auto [ours, theirs] = base::make_socket_pair();
    Connection guest(std::move(ours));
    Connection agent(std::move(theirs));
    send_artifact(guest, folder, path);
    guest.send(wire::Done{});
    guest.flush();
    std::vector<wire::Message> messages;
    while (!std::holds_alternative<wire::Done>(messages.emplace_back(agent.receive()))) {
    }
    messages.pop_back();
    return messages;
  }

  std::string folder = fs::canonical(fs::temp_directory_path()) / "mayfly-XXXXXX";

 private:
  fs::path previous_ = fs::current_path();
};

TEST_F(Workspace, NeverPutsTheSourceOverAnInputOrOutsideItself) {
  EXPECT_EQ(source_path({}), "main.py");
  put("main.py", "");
  EXPECT_EQ(source_path({}), "_main.py");
  EXPECT_EQ(source_path({.filename = "-c"}), "./-c");
  EXPECT_THAT([] { source_path({.filename = "../x"}); }, fails_with(kInvalid, "../x"));
}

TEST_F(Workspace, MakesAnInputsParents) {
  put(folder + "/a b/c/run", "text", true);
  EXPECT_EQ(base::read_file("a b/c/run", 100), "text");
  EXPECT_EQ(::access("a b/c/run", X_OK), 0);
}

TEST_F(Workspace, NamesAnInputThatCannotBeAFile) {
  put("folder/file", "");
  ::mkfifo("fifo", 0600);
  EXPECT_THAT([] { put("folder", ""); }, fails_with(kInvalid, "folder in the sandbox: is a dir"));
  EXPECT_THAT([] { put("folder/file/x", ""); }, fails_with(kInvalid, "folder/file/x"));
  EXPECT_THAT([] { put("fifo", ""); }, fails_with(kInvalid, "fifo"));
  EXPECT_THAT([] { put("a\0b"s, ""); }, fails_with(kInvalid, "NUL"));
}

TEST_F(Workspace, SeesARewriteOfTheSameSizeInTheSameTick) {
  put("kept", "1");
  put("rewritten", "1");
  const Survey before(folder);
  base::write_all(base::open_file("rewritten", O_WRONLY).get(), "2", "the file");
  put("deep/new", "");
  EXPECT_THAT(Survey(folder).changed_since(before), ElementsAre("deep/new", "rewritten"));
}

TEST_F(Workspace, PassesOverLinksFifosAndBytecode) {
  put("real/file", "");
  const Survey before(folder);
  fs::create_symlink("real/file", "link");
  fs::create_symlink("real", "linked-folder");
  ::mkfifo("fifo", 0600);
  put("real/__pycache__/file.pyc", "");
  EXPECT_THAT(Survey(folder).changed_since(before), IsEmpty());
  for (const char* path : {"link", "linked-folder/file", "fifo", "gone"}) {
    EXPECT_EQ(messages_for(path).size(), 0U) << path;
  }
}

TEST_F(Workspace, SendsAnArtifactInChunks) {
  put("tool", std::string(protocol::kChunkSize + 1, 'x'), true);
  const auto messages = messages_for("tool");
  ASSERT_EQ(messages.size(), 3U);
  EXPECT_EQ(std::get<wire::File>(messages[0]).path, "tool");
  EXPECT_TRUE(std::get<wire::File>(messages[0]).executable);
  EXPECT_EQ(std::get<wire::Data>(messages[2]).bytes, "x");
}

TEST_F(Workspace, HasNoFilesOnceItIsRemoved) {
  const Survey before(folder);
  const Survey after(folder + "/gone");
  EXPECT_THAT(after.changed_since(before), IsEmpty());
  EXPECT_FALSE(after.partial());
}

}  // namespace
}  // namespace mayfly::rootfs
