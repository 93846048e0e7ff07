#include "agent/state/store.h"

#include "base/file.h"
#include "base/units.h"
#include "tests/agent/full_disk.h"
#include "tests/agent/scratch.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;
using testing::ElementsAre;
using tests::fails_with;

class Stores : public testing::Test {
 protected:
  void commit(std::vector<Store::Change> changes) {
    for (Store::Change& change : changes) {
      run_loop(store->commit(std::move(change)));
    }
  }

  std::vector<std::string> after_restart(const std::string& kind) {
    store.emplace(file);
    std::vector<std::string> texts;
    for (const base::Value& record : store->load(kind)) {
      texts.push_back(record.string());
    }
    return texts;
  }

  const DraftFolder folder = scratch_folder();
  const Path file = folder.path() / "state.db";
  std::optional<Store> store{file};
};

TEST_F(Stores, KeepEachKindInTheOrderOfFirstWriting) {
  const std::string odd_id = "'; DROP TABLE records; --";
  commit({{"key", "z", R"("first")"}, {"key", odd_id, R"("gone")"}, {"key", "a", R"("last")"}});
  commit({{"sandbox", "z", R"("other")"}, {"key", "z", R"("changed")"}, {"key", odd_id, {}}});
  EXPECT_THAT(after_restart("key"), ElementsAre("changed", "last"));
  EXPECT_THAT(after_restart("sandbox"), ElementsAre("other"));
  using enum std::filesystem::perms;
  EXPECT_EQ(status(file).permissions(), owner_read | owner_write);
}

TEST_F(Stores, MakeNoChangeOfACommitThatFails) {
  commit({{"key", "a", R"("kept")"}});
  {
    const FullDisk full(base::kMiB);
    const std::string large = '"' + std::string(2 * base::kMiB, 'x') + '"';
    EXPECT_THROW(commit({{"key", "a", large}}), base::Error);
  }
  commit({{"key", "c", R"("later")"}});
  EXPECT_THAT(after_restart("key"), ElementsAre("kept", "later"));
}

TEST_F(Stores, RefuseAFileThatIsDamagedOrFromANewerRelease) {
  store.reset();
  constexpr std::size_t kLowByteOfUserVersion = 63;
  std::string bytes = base::read_file(file, base::kMiB);
  bytes.at(kLowByteOfUserVersion) = Store::kVersion + 1;
  base::replace_file(file, bytes);
  EXPECT_THAT([&] { store.emplace(file); }, fails_with(ErrorKind::kCorrupt, "format version"));

  base::replace_file(file, std::string(base::kPageSize, 'x'));
  EXPECT_THAT([&] { store.emplace(file); }, fails_with(ErrorKind::kCorrupt, file.string()));
}

}  // namespace
}  // namespace mayfly::agent
