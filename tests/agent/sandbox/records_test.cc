// Records as version 1 of the store wrote them, which every release has to read, and their files.

#include "agent/sandbox/records.h"

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/random.h"
#include "tests/support/errors.h"

namespace mayfly::agent {
namespace {

using base::ErrorKind;
using tests::fails_with;

constexpr std::string_view kShared = R"(
  "tenant": "acme", "created_at_ms": 1798000000000,
  "heritage": {"env": {"A": "b"}, "writable": ["/tmp"], "hidden": true,
    "egress": {"default": "deny", "allow": ["*.example.org:443"], "block": ["bad.example.org"]},
    "names": [{"name": "api.example.org", "address": "198.18.0.1"}],
    "model": {"template": "base", "vcpus": 1, "memory_bytes": 1073741824, "disk_bytes": 4294967296,
      "env": {"PATH": "/bin"}, "user": "app", "folder": "/srv", "preload": ["json"],
      "sources": ["sha256:0"]}},
  "stack": {"digest": "sha256:1", "state": "layers/r-1.state", "image": "templates/i.image",
    "memory": ["templates/t.memory", "layers/r-1.memory"],
    "disk": ["templates/t.disk", "layers/r-1.disk"]})";

constexpr std::string_view kOfSnapshot = R"("id": "snap-1", "sandbox_id": "sb-1", "purpose": "p")";

constexpr std::string_view kOfSandbox = R"(
  "id": "sb-1", "status": "paused", "used_at_ms": 1798000001000, "boot_ms": 7, "ttl_seconds": 300,
  "max_lifetime_seconds": 86400, "persistent": true, "metadata": {"user": "17"},
  "from_snapshot": "snap-0", "digest": "sha256:0", "error": "", "console": "hello\n",
  "unplugged": false, "secrets": "sealed", "sent_bytes": 9, "ports": [{"guest": 80, "host": 4000}],
  "run": "r", "saves": 1)";

base::Value record_with(std::string_view own) {
  return base::Value::parse_json(fmt::format("{{{}, {}}}", own, kShared), "the record");
}

class Records : public testing::Test {
 protected:
  base::Json rewritten(const base::Json& sandbox) {
    return to_json(
        read_sandbox_record(base::Value::parse_json(sandbox.dump(), "the record"), files));
  }

  const DraftFolder state{std::filesystem::temp_directory_path() / base::random_hex(8)};
  Files files{state.path()};
};

TEST_F(Records, OfVersion1AreReadWhole) {
  const base::Value sandbox = record_with(kOfSandbox);
  base::Json migrated = sandbox.json();
  migrated.update(
      {{"version", 2},
       {"received_bytes", 0},
       {"cpu_ns", 0},
       {"earlier_cpu_ns", 0},
       {"ttl_seconds", nullptr},
       {"max_lifetime_seconds", Lifecycle::kLongest.count()},
       {"last_save",
        {{"at_ms", 1798000001000}, {"needs_confining", false}, {"is_unfrozen", false}}}});
  EXPECT_EQ(rewritten(sandbox.json()), migrated);
  EXPECT_EQ(rewritten(migrated), migrated);
  const base::Value snapshot = record_with(kOfSnapshot);
  EXPECT_EQ(base::Json::parse(*to_change(read_snapshot(snapshot, files)).json), snapshot.json());
}

TEST_F(Records, KeepTheLimitsThatCanOnlyHaveBeenStated) {
  const base::Json old = record_with(kOfSandbox).json();
  for (const base::Json& stated :
       {base::Json{{"ttl_seconds", 301}, {"max_lifetime_seconds", 600}},
        base::Json{{"ttl_seconds", 300}, {"max_lifetime_seconds", 86400}, {"version", 2}}}) {
    base::Json record = old;
    record.update(stated);
    EXPECT_EQ(rewritten(record)["ttl_seconds"], stated["ttl_seconds"]);
    EXPECT_EQ(rewritten(record)["max_lifetime_seconds"], stated["max_lifetime_seconds"]);
  }
}

TEST_F(Records, OfVersion1HaveNoSaveThatMayLackTheirConfinement) {
  base::Json record = record_with(kOfSandbox).json();
  record["status"] = "running";
  EXPECT_TRUE(rewritten(record).contains("last_save"));
  record["digest"] = record["stack"]["digest"];
  EXPECT_FALSE(rewritten(record).contains("last_save"));
}

TEST_F(Records, OfAFailedSandboxKeepTheFilesOfItsLastSave) {
  base::Json record = rewritten(record_with(kOfSandbox).json());
  record["status"] = "failed";
  EXPECT_EQ(rewritten(record), record);
}

TEST_F(Records, FromANewerReleaseAreRefused) {
  base::Json record = record_with(kOfSandbox).json();
  record["version"] = 3;
  EXPECT_THAT([&] { rewritten(record); }, fails_with(ErrorKind::kCorrupt, "newer release"));
}

TEST_F(Records, ShareTheirFilesWhichGoWithTheLast) {
  for (const char* name : {"layers/r-1.memory", "layers/stray"}) {
    base::replace_file(state.path() / name, "content");
  }
  files.set_collecting(true);
  std::optional sandbox = read_sandbox_record(record_with(kOfSandbox), files);
  const std::uint64_t stored = files.bytes_of("acme");
  std::optional snapshot = read_snapshot(record_with(kOfSnapshot), files);
  EXPECT_GT(stored, 0U);
  EXPECT_EQ(files.bytes_of("acme"), stored);

  run_loop(files.sweep());
  sandbox.reset();
  run_loop(files.until_removed());
  EXPECT_EQ(files.layer_count(), 1U);
  snapshot.reset();
  run_loop(files.until_removed());
  EXPECT_EQ(files.layer_count(), 0U);
  EXPECT_EQ(files.bytes_of("acme"), 0U);
}

TEST_F(Records, KeepAFileThatTookTheNameOfOneBeingRemoved) {
  files.set_collecting(true);
  FileRef file;
  for (int round = 0; round < 200; ++round) {
    file.reset();
    file = files.claim("layers/r-1.memory", "acme");
    ASSERT_FALSE(exists(file->path()));
    file->create();
  }
  run_loop(files.until_removed());
  EXPECT_TRUE(exists(file->path()));
}

TEST_F(Records, CannotNameOtherFiles) {
  for (const char* name :
       {"admin.key", "/etc/passwd", "layers/../admin.key", "layers/..", "layers/"}) {
    EXPECT_THAT([&] { files.claim(name, ""); }, fails_with(ErrorKind::kCorrupt, "not a layer"));
  }
}

TEST_F(Records, AFileIsSealedOnceNobodyCanWriteIt) {
  const FileRef file = files.claim("layers/a", "acme");
  base::Fd writer = file->create();
  EXPECT_FALSE(files.is_sealed(*file));
  writer = {};
  EXPECT_TRUE(files.is_sealed(*file));
}

}  // namespace
}  // namespace mayfly::agent
