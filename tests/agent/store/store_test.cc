#include "agent/store/store.h"

#include <sqlite3.h>

#include <nlohmann/json.hpp>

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

/// With its variables in each of the places where records have them.
std::string record_with_env(std::string_view value) {
  const base::Json env = {{"TOKEN", value}};
  return base::to_json_text({{"env", env},
                             {"model", {{"env", env}}},
                             {"heritage", {{"env", env}, {"model", {{"env", env}}}}},
                             {"metadata", {{"env", "a label"}}}});
}

bool any_file_holds(const Path& folder, std::string_view text) {
  return std::ranges::any_of(std::filesystem::directory_iterator(folder), [&](const Path& each) {
    return base::read_file(each, 64 * base::kMiB).contains(text);
  });
}

TEST_F(Stores, HoldNoVariableInTheClear) {
  commit({{"sandbox", "a", record_with_env("hunter2")}});
  EXPECT_TRUE(any_file_holds(folder.path(), "a label"));
  EXPECT_FALSE(any_file_holds(folder.path(), "hunter2"));
  store.emplace(file);
  EXPECT_EQ(base::to_json_text(store->load("sandbox").at(0).json()), record_with_env("hunter2"));
}

TEST_F(Stores, GiveUpVariablesWhoseKeyIsLostOnlyOnceItIsReplaced) {
  commit({{"sandbox", "a", record_with_env("hunter2")}});
  const Path key = folder.path() / "secrets.key";
  remove(key);
  store.emplace(file);
  EXPECT_THAT([&] { store->load("sandbox"); }, fails_with(ErrorKind::kCorrupt, "Put it back"));
  base::replace_file(key, "cut short");
  EXPECT_THAT([&] { store->load("sandbox"); }, fails_with(ErrorKind::kCorrupt, "damaged"));

  base::replace_file(key, std::string(43, 'A') + "=\n");
  const base::Value record = store->load("sandbox").at(0);
  EXPECT_TRUE(record["heritage"]["env"].members().empty());
  EXPECT_EQ(record["metadata"]["env"].string(), "a label");
}

TEST_F(Stores, OfVersion1LoseEveryClearCopyOfTheirVariables) {
  store.reset();
  remove(file);
  // As an agent that was killed leaves it: with deleted records in free pages and in the log.
  sqlite3* old = nullptr;
  ASSERT_EQ(::sqlite3_open(file.c_str(), &old), SQLITE_OK);
  ::sqlite3_db_config(old, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  const std::string padding(64 * base::kKiB, ' ');
  const std::string sql = fmt::format(
      R"(PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF; PRAGMA user_version = 1;
         CREATE TABLE records (kind TEXT, id TEXT, json TEXT NOT NULL, UNIQUE (kind, id));
         INSERT INTO records VALUES ('sandbox', 'z', '{}'), ('sandbox', 'gone', '{}'),
                                    ('sandbox', 'a', '"plain"');
         DELETE FROM records WHERE id = 'gone';
         PRAGMA wal_checkpoint(TRUNCATE);
         INSERT INTO records VALUES ('sandbox', 'logged', '{}');
         DELETE FROM records WHERE id = 'logged')",
      record_with_env("hunter2-kept"), record_with_env("hunter2-freed" + padding),
      record_with_env("hunter2-logged"));
  ASSERT_EQ(::sqlite3_exec(old, sql.c_str(), nullptr, nullptr, nullptr), SQLITE_OK);
  ::sqlite3_close(old);
  for (const char* value : {"hunter2-kept", "hunter2-freed", "hunter2-logged"}) {
    ASSERT_TRUE(any_file_holds(folder.path(), value)) << value;
  }

  for (int start = 0; start < 2; ++start) {
    store.emplace(file);
    EXPECT_FALSE(any_file_holds(folder.path(), "hunter2"));
    const std::vector<base::Value> records = store->load("sandbox");
    ASSERT_EQ(records.size(), 2U);
    EXPECT_EQ(base::to_json_text(records[0].json()), record_with_env("hunter2-kept"));
    EXPECT_EQ(records[1].string(), "plain");
  }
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
