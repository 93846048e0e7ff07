// The requests about files, served over a socket pair.

#include "rootfs/guest/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <future>

#include "base/file.h"
#include "rootfs/guest/path.h"
#include "tests/support/errors.h"

namespace mayfly::rootfs {
namespace {

namespace fs = std::filesystem;
namespace wire = protocol::guest;
using namespace std::string_literals;
using testing::ElementsAre;
using tests::fails_with;
using enum base::ErrorKind;

TEST(Path, IsRelativeToTheWorkspaceAndLosesItsLastSlashes) {
  EXPECT_EQ(whole_path("a/b//"), "/workspace/a/b");
  EXPECT_EQ(whole_path(""), "/workspace");
  EXPECT_EQ(whole_path("//"), "/");
  EXPECT_EQ(folder_of("/a"), "/");
  EXPECT_THAT([] { whole_path("a\0b"s); }, fails_with(kInvalid, "NUL"));
  EXPECT_THAT([] { whole_path(std::string(5000, 'x')); }, fails_with(kInvalid, "too long"));
}

class Files : public testing::Test {
 public:
  Files() { ::mkdtemp(folder.data()); }
  ~Files() override { fs::remove_all(folder); }

  /// What the guest answers, if the agent sends `input` and then hangs up.
  static std::vector<wire::Message> ask(const auto& request,
                                        const std::vector<wire::Message>& input = {}) {
    auto [ours, theirs] = base::make_socket_pair();
    Connection agent(std::move(theirs));
    for (const wire::Message& message : input) {
      agent.send(message);
    }
    agent.flush();
    ::shutdown(agent.fd(), SHUT_WR);
    auto served = std::async(std::launch::async, [&, socket = std::move(ours)]() mutable {
      Connection guest(std::move(socket));
      serve_file(guest, request);
      guest.flush();
    });
    std::vector<wire::Message> answer;
    try {
      for (;;) {
        answer.push_back(agent.receive());
      }
    } catch (const HungUp&) {
      served.get();
    }
    return answer;
  }

  std::string at(std::string_view path) const { return fmt::format("{}/{}", folder, path); }

  wire::Entry put(std::string_view path, std::string content,
                  std::optional<std::uint32_t> mode = {}) const {
    const auto answer =
        ask(wire::Put{at(path), mode}, {wire::Data{std::move(content)}, wire::Done{}});
    return std::get<wire::Entry>(answer.at(0));
  }

  static std::string get(const std::string& path) {
    const std::vector<wire::Message> answer = ask(wire::Get{path});
    std::string content;
    for (std::size_t index = 1; index < answer.size(); ++index) {
      content += std::get<wire::Data>(answer[index]).bytes;
    }
    EXPECT_EQ(std::get<wire::Entry>(answer.at(0)).size, content.size());
    return content;
  }

  std::vector<std::string> list(std::string_view path) const {
    std::vector<std::string> names;
    for (const wire::Message& entry : ask(wire::List{at(path)})) {
      names.push_back(std::get<wire::Entry>(entry).name);
    }
    return names;
  }

  std::string folder = fs::canonical(fs::temp_directory_path()) / "mayfly-XXXXXX";
};

TEST_F(Files, ComeBackAsTheyWerePutUnderAnyName) {
  const std::string content = std::string(protocol::kChunkSize, 'x') + "end";
  EXPECT_EQ(put("a/b/\xFF\n", content).mode, 0644U);
  put("a/b/Z", "");
  EXPECT_EQ(get(at("a/b/\xFF\n")), content);
  EXPECT_EQ(get(at("a/b/Z")), "");
  EXPECT_THAT(list("a/b/"), ElementsAre("Z", "\xFF\n"));
}

TEST_F(Files, KeepTheirModeUnlessGivenOne) {
  EXPECT_EQ(put("file", "1", 0750).mode, 0750U);
  EXPECT_EQ(put("file", "2").mode, 0750U);
  EXPECT_EQ(put("file", "3", 0600).mode, 0600U);
}

TEST_F(Files, AreWrittenThroughLinksEvenOnesThatLeadNowhereYet) {
  fs::create_symlink("second", at("first"));
  fs::create_symlink(at("new/file"), at("second"));
  EXPECT_TRUE(std::get<wire::Entry>(ask(wire::Stat{at("first")}).at(0)).is_link);
  const wire::Entry entry = put("first", "text");
  EXPECT_TRUE(entry.is_link);
  EXPECT_EQ(entry.size, 4U);
  EXPECT_EQ(get(at("new/file")), "text");

  fs::create_symlink("loop", at("loop"));
  EXPECT_THAT([&] { put("loop", ""); }, fails_with(kInvalid, "loop: too many levels"));
}

TEST_F(Files, AreUntouchedByAnUploadThatIsCutOff) {
  put("file", "old");
  EXPECT_THROW(ask(wire::Put{at("file")}, {wire::Data{"new"}}), HungUp);
  EXPECT_THROW(ask(wire::Put{at("new/file")}, {wire::Data{"new"}}), HungUp);
  EXPECT_EQ(get(at("file")), "old");
  EXPECT_THAT(list(""), ElementsAre("file"));
}

TEST_F(Files, ThatClaimToBeEmptyAreReadToTheirEnd) {
  EXPECT_EQ(get("/proc/version"), base::read_file("/proc/version", base::kMiB));
}

TEST_F(Files, OfTheWrongKindAreRefusedByName) {
  put("folder/file", "");
  ::mkfifo(at("fifo").c_str(), 0600);
  EXPECT_THAT([&] { get(at("fifo")); }, fails_with(kInvalid, "fifo: it is a FIFO"));
  EXPECT_THAT([&] { get("/dev/zero"); }, fails_with(kInvalid, "/dev/zero: it is a device"));
  EXPECT_THAT([&] { get(at("folder")); }, fails_with(kIsAFolder, at("folder")));
  EXPECT_THAT([&] { get(at("gone")); }, fails_with(kFileNotFound, at("gone")));
  EXPECT_THAT([&] { put("fifo", ""); }, fails_with(kInvalid, "fifo: it is a FIFO"));
  EXPECT_THAT([&] { put("folder", ""); }, fails_with(kIsAFolder, at("folder")));
  EXPECT_THAT([&] { put("new/", ""); }, fails_with(kIsAFolder, at("new/")));
  EXPECT_THAT([&] { put("folder/file/x", ""); }, fails_with(kNotAFolder, at("folder/file/x")));
  EXPECT_THAT([&] { list("fifo"); }, fails_with(kNotAFolder, at("fifo")));
}

TEST_F(Files, AreRemovedWithoutFollowingLinks) {
  put("kept/file", "");
  put("tree/a/file", "");
  put("tree/b/c/file", "");
  fs::create_symlink(at("kept"), at("tree/a/link"));
  fs::create_symlink(at("kept"), at("link"));
  ask(wire::Remove{at("tree")});
  ask(wire::Remove{at("link/")});
  EXPECT_THAT([&] { ask(wire::Remove{at("tree")}); }, fails_with(kFileNotFound, at("tree")));
  EXPECT_THAT([&] { ask(wire::Remove{at("kept/..")}); }, fails_with(kInvalid, "end in a name"));
  EXPECT_THAT(list(""), ElementsAre("kept"));
  EXPECT_THAT(list("kept"), ElementsAre("file"));
}

TEST_F(Files, AreRemovedFromDeeperThanAnyPathReaches) {
  const std::string name(200, 'd');
  base::Fd here = base::open_file(folder);
  for (int depth = 0; depth < 50; ++depth) {
    ASSERT_EQ(::mkdirat(here.get(), name.c_str(), 0700), 0);
    here = open_at(here.get(), name, O_PATH);
  }
  ask(wire::Remove{at(name)});
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(Files, AreListedUpToALimit) {
  // Links are much quicker to make than files, but a file can have only so many.
  for (int count = 0; count < 100'001; ++count) {
    if (count % 50'000 == 0) {
      put(std::to_string(count), "");
    } else {
      fs::create_hard_link(at(std::to_string(count - count % 50'000)), at(std::to_string(count)));
    }
  }
  EXPECT_THAT([&] { list(""); }, fails_with(kTooLarge, "more than 100000 entries"));
}

}  // namespace
}  // namespace mayfly::rootfs
