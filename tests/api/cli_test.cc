#include <map>

#include "api/cli/out_folder.h"
#include "api/cli/uploads.h"
#include "base/file.h"
#include "base/random.h"
#include "tests/support/errors.h"

namespace mayfly::api::cli {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::UnorderedElementsAre;
using Files = std::map<std::string, std::string>;

class Folders : public testing::Test {
 protected:
  void write(const fs::path& name, std::string_view content) const {
    create_directories((root / name).parent_path());
    base::replace_file(root / name, content);
  }

  Files files() const {
    Files found;
    for (const auto& entry : fs::recursive_directory_iterator(root)) {
      if (is_regular_file(entry.symlink_status())) {
        found[entry.path().lexically_relative(root)] = base::read_file(entry.path(), 100);
      }
    }
    return found;
  }

  std::vector<std::string> guest_paths(const std::string& argument) const {
    std::vector<std::string> paths;
    for (const Upload& upload : find_uploads({root / argument})) {
      paths.push_back(upload.guest);
    }
    return paths;
  }

  const agent::DraftFolder folder{fs::path(testing::TempDir()) / base::random_hex(8)};
  const fs::path& root = folder.path();
};

TEST_F(Folders, OutWritesNothingOutsideItself) {
  write("outside/kept", "old");
  OutFolder out(root / "out");
  fs::create_symlink("../outside", root / "out/door");
  fs::create_symlink("../outside/kept", root / "out/link");
  for (const std::string& path :
       std::vector<std::string>{"../x", root / "x", "door/kept", "link", "a/b"}) {
    out.start_file({.path = path});
    out.append("new");
  }
  EXPECT_FALSE(out.finish());
  EXPECT_EQ(files(), (Files{{"outside/kept", "old"}, {"out/link", "new"}, {"out/a/b", "new"}}));
}

TEST_F(Folders, OutKeepsTheOldFileWhenTheNewOneIsCutOff) {
  write("a", "old");
  {
    OutFolder out(root);
    out.start_file({.path = "a"});
    out.append("ha");
  }
  EXPECT_EQ(files(), (Files{{"a", "old"}}));
}

TEST_F(Folders, OutGivesAPlotANameThatNoFileHas) {
  OutFolder out(root);
  out.add_plot({"png", "plot"});
  out.start_file({.path = "plot-1.png"});
  out.append("file");
  EXPECT_TRUE(out.finish());
  EXPECT_EQ(files(), (Files{{"plot-1.png", "file"}, {"plot-2.png", "plot"}}));
}

TEST_F(Folders, PutNamesFilesAsCpWould) {
  write("at 12:30.csv", "");
  EXPECT_THAT(guest_paths("at 12:30.csv"), ElementsAre("at 12:30.csv"));
  EXPECT_THAT(guest_paths("at 12:30.csv:in.csv"), ElementsAre("in.csv"));
  EXPECT_THAT(guest_paths("at 12:30.csv:/data/"), ElementsAre("/data/at 12:30.csv"));
}

TEST_F(Folders, PutCopiesAFolderWithoutFollowingItsLinks) {
  write("data/a", "");
  write("data/deep/b", "");
  write("secret", "");
  fs::create_symlink("../secret", root / "data/link");
  EXPECT_THAT(guest_paths("data/"), UnorderedElementsAre("data/a", "data/deep/b"));
  EXPECT_THAT(guest_paths("data/."), UnorderedElementsAre("a", "deep/b"));
  EXPECT_THAT(guest_paths("data:/srv"), UnorderedElementsAre("/srv/a", "/srv/deep/b"));
}

TEST_F(Folders, PutNamesAMissingFile) {
  EXPECT_THAT([&] { guest_paths("absent.csv:in.csv"); },
              tests::fails_with(base::ErrorKind::kNotFound, "absent.csv: no such file"));
}

}  // namespace
}  // namespace mayfly::api::cli
