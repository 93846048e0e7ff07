#include "api/cli/out_folder.h"

#include <fstream>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "api/cli/mcp/host_folder.h"
#include "api/cli/uploads.h"
#include "base/file.h"
#include "base/random.h"

namespace mayfly::api::cli {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Contents = std::map<std::string, std::string>;

class Out : public testing::Test {
 protected:
  /// In place, as an editor might.
  void write(const fs::path& name, std::string_view content) const {
    create_directories((root / name).parent_path());
    std::ofstream(root / name) << content;
  }

  Contents files() const {
    Contents found;
    for (const auto& entry : fs::recursive_directory_iterator(root)) {
      if (is_regular_file(entry.symlink_status())) {
        found[entry.path().lexically_relative(root)] = base::read_file(entry.path(), 100);
      }
    }
    return found;
  }

  static void send(OutFolder& out, const Contents& contents) {
    for (const auto& [path, content] : contents) {
      out.start_file({.path = path});
      out.append(content);
    }
  }

  OutFolder::Report call(const Contents& contents, bool succeeded = true,
                         const std::vector<std::string>& put = {}) const {
    OutFolder out(root, record);
    for (const std::string& name : put) {
      out.allow_replacing({root / name, name});
    }
    send(out, contents);
    return out.finish(succeeded);
  }

  const agent::DraftFolder folder{fs::path(testing::TempDir()) / base::random_hex(8)};
  const fs::path root = folder.path() / "out";
  const fs::path record = folder.path() / "state/out.db";
};

TEST_F(Out, WritesNothingOutsideItself) {
  write("../outside/kept", "old");
  fs::create_symlink("../outside", root / "door");
  fs::create_symlink("../outside/kept", root / "link");
  const std::string absolute = folder.path() / "x";
  EXPECT_FALSE(call({{"../x", "new"},
                     {absolute, "new"},
                     {"door/kept", "new"},
                     {"link", "new"},
                     {"a/b", "new"}})
                   .is_complete);
  EXPECT_EQ(files(), (Contents{{"link.sandbox", "new"}, {"a/b", "new"}}));
  EXPECT_EQ(base::read_file(root / "link", 100), "old");
  EXPECT_FALSE(fs::exists(absolute));
}

TEST_F(Out, WritesNothingBeneathAVersionControlFolder) {
  const Contents bare = {{"r/HEAD", "ref: x"}, {"r/objects/a", ""}, {"r/refs/a", ""}};
  for (const auto& [path, content] : bare) {
    write(path, content);
  }
  for (const char* path : {".git/hooks/pre-commit", ".git/HEAD", "a/b/.GIT/config", "a/.git",
                           ".git. /config", "GIT~1/config", ".hg/hgrc", ".Svn/wc.db", ".jj/repo/x",
                           "CVS/Root", "r/hooks/update", "new/HEAD"}) {
    const OutFolder::Report report = call({{path, "ref: y"}});
    EXPECT_THAT(report.notes, ElementsAre(HasSubstr("left out"))) << path;
    EXPECT_TRUE(report.is_complete);
  }
  EXPECT_EQ(files(), bare);
  EXPECT_THAT(
      call({{".gitignore", ""}, {".github/x", ""}, {"cvs/al.pdf", ""}, {"head", "1"}}).notes,
      IsEmpty());
}

TEST_F(Out, SavesTheSandboxsFileBesideTheUsers) {
  write(".env", "mine");
  write("plot-1.png", "mine");
  write("same", "same");
  fs::permissions(root / ".env", fs::perms(0600));
  for (const std::string content : {"first", "second"}) {
    OutFolder out(root, record);
    out.add_plot({"png", content});
    send(out, {{".env", content}, {"same", "same"}});
    EXPECT_THAT(out.finish().notes,
                ElementsAre(HasSubstr("out/.env.sandbox"), HasSubstr("out/plot-1.sandbox.png")));
    EXPECT_EQ(files(), (Contents{{".env", "mine"},
                                 {".env.sandbox", content},
                                 {"same", "same"},
                                 {"plot-1.png", "mine"},
                                 {"plot-1.sandbox.png", content}}));
  }
  EXPECT_EQ(status(root / ".env").permissions(), fs::perms(0600));
  EXPECT_EQ(status(root / ".env.sandbox").permissions(), fs::perms(0600));

  write(".env.sandbox", "edited");
  EXPECT_THAT(call({{".env", "third"}}).saved, ElementsAre(".env.sandbox-2"));
}

TEST_F(Out, ReplacesItsOwnFileUntilSomebodyChangesIt) {
  call({{"d/a.csv", "one"}});
  fs::permissions(root / "d/a.csv", fs::perms(0640));
  EXPECT_THAT(call({{"d/a.csv", "two"}}).notes, IsEmpty());
  EXPECT_EQ(files(), (Contents{{"d/a.csv", "two"}}));
  EXPECT_EQ(status(root / "d/a.csv").permissions(), fs::perms(0640));

  write("d/a.csv", "own");
  call({{"d/a.csv", "new"}});
  EXPECT_EQ(files(), (Contents{{"d/a.csv", "own"}, {"d/a.sandbox.csv", "new"}}));
}

TEST_F(Out, ReplacesAFileThatWentInOnlyIfTheCallSucceeded) {
  write("report.csv", "mine");
  call({{"report.csv", ""}}, false, {"report.csv"});
  EXPECT_EQ(files(), (Contents{{"report.csv", "mine"}, {"report.partial.csv", ""}}));
  call({{"report.csv", "better"}}, true, {"report.csv"});
  EXPECT_EQ(files().at("report.csv"), "better");
  call({{"report.csv", "unrelated"}});
  EXPECT_EQ(files().at("report.csv"), "better");
}

TEST_F(Out, KeepsAFileThatWentInAndWasEditedDuringTheCall) {
  write("a", "before");
  OutFolder out(root, record);
  out.allow_replacing({root / "a", "/workspace/a"});
  write("a", "meanwhile");
  send(out, {{"a", "theirs"}});
  out.finish();
  EXPECT_EQ(files(), (Contents{{"a", "meanwhile"}, {"a.sandbox", "theirs"}}));
}

TEST_F(Out, KeepsAnEarlierResultWhenACallFailsOrIsCutOff) {
  call({{"a", "whole"}});
  {
    OutFolder out(root, record);
    send(out, {{"a", "other"}, {"b", "ha"}});
  }
  EXPECT_EQ(files(), (Contents{{"a", "whole"}}));
  call({{"a", "wh"}}, false);
  EXPECT_EQ(files(), (Contents{{"a", "whole"}, {"a.partial", "wh"}}));
}

TEST_F(Out, LosesNothingWhenItsRecordIsDamaged) {
  call({{"a", "one"}});
  base::replace_file(record, std::string(4096, 'x'));
  const OutFolder::Report report = call({{"a", "two"}});
  EXPECT_THAT(report.notes, testing::Contains(HasSubstr("out.db")));
  EXPECT_TRUE(report.is_complete);
  EXPECT_EQ(files(), (Contents{{"a", "one"}, {"a.sandbox", "two"}}));
}

TEST_F(Out, GivesAPlotANameThatNoFileHas) {
  OutFolder out(root, record);
  out.add_plot({"png", "plot"});
  send(out, {{"plot-1.png", "file"}});
  EXPECT_TRUE(out.finish().is_complete);
  EXPECT_EQ(files(), (Contents{{"plot-1.png", "file"}, {"plot-2.png", "plot"}}));
}

TEST_F(Out, AShareKnowsTheFilesThatVersionControlObeys) {
  const HostFolder share(folder.path());
  for (const char* path : {".git", "a/.GIT/config", ".git/modules/m/hooks/x", ".git/commondir",
                           ".git/rebase-merge/git-rebase-todo", ".git/config.", ".hg/hgrc"}) {
    EXPECT_TRUE(share.is_obeyed(path, Stamp::Kind::kFile)) << path;
  }
  for (const char* path : {".gitignore", "hooks/config", ".git/HEAD", ".git/objects/ab/cd",
                           ".git/refs/heads/fix/config", ".git/logs/refs/heads/hooks/x"}) {
    EXPECT_FALSE(share.is_obeyed(path, Stamp::Kind::kFile)) << path;
  }
}

TEST(Exclusions, FitNamesAnywhereAndPathsFromTheRoot) {
  const Exclusions exclusions(
      {" .env\r", "*.log", "cache/", "/top", "./src/*.o", "docs/**/draft", "/my/app/keys/"},
      "/my/app");
  for (const char* path : {".env", "a/.env", "a/b.log", "a/cache/x", "top/x", "src/a.o",
                           "docs/draft", "docs/a/b/draft/x", "keys/id"}) {
    EXPECT_TRUE(exclusions.cover(path)) << path;
  }
  for (const char* path : {".envrc", "a/top", "src/a/b.o", "docs/redraft", "a/keys", "docs"}) {
    EXPECT_FALSE(exclusions.cover(path)) << path;
  }
}

}  // namespace
}  // namespace mayfly::api::cli
