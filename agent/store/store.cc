#include "agent/store/store.h"

#include <sqlite3.h>
#include <unistd.h>

#include "agent/store/full_disk.h"
#include "agent/store/vault.h"
#include "base/error.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

std::string owner_of_env(std::string_view kind, std::string_view id) {
  return fmt::format("the {} {}", kind, id);
}

/// Going on without it would write the records back with no variables, and putting the key back
/// could not undo that.
void require_vault_key(Vault& vault, const Path& folder) {
  if (const Path key = folder / "secrets.key"; !exists(key)) {
    base::fail(
        base::ErrorKind::kCorrupt,
        "the stored variables need the key {0}, which is missing. Put it back, or give up all "
        "stored variables and secrets with `openssl rand -base64 32 >{0}`",
        key.string());
  }
  // This reads the key, and throws if it is damaged.
  vault.seal_text("?", "");
}

}  // namespace

class Store::Statement {
 public:
  /// The values must outlive it.
  Statement(const Store& store, const char* sql,
            std::initializer_list<std::string_view> values = {})
      : store_(store) {
    sqlite3_stmt* prepared = nullptr;
    store_.check(::sqlite3_prepare_v2(store_.database_.get(), sql, -1, &prepared, nullptr));
    statement_.reset(prepared);
    for (int position = 0; const std::string_view value : values) {
      store_.check(::sqlite3_bind_text64(prepared, ++position, value.data(), value.size(),
                                         SQLITE_STATIC, SQLITE_UTF8));
    }
  }

  /// Whether there is another row.
  bool step() { return store_.check(::sqlite3_step(statement_.get())) == SQLITE_ROW; }

  std::string_view text(int column) const {
    const auto* bytes = static_cast<const char*>(::sqlite3_column_blob(statement_.get(), column));
    return {bytes, static_cast<std::size_t>(::sqlite3_column_bytes(statement_.get(), column))};
  }

  int number(int column) const { return ::sqlite3_column_int(statement_.get(), column); }

 private:
  const Store& store_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_{nullptr, ::sqlite3_finalize};
};

Store::Store(Path file)
    : file_(std::move(file)), vault_(file_.parent_path()), database_(nullptr, ::sqlite3_close) {
  // SQLite would let everyone read a file that it made.
  base::open_file(file_, O_RDWR | O_CREAT);
  sqlite3* opened = nullptr;
  const int code = ::sqlite3_open_v2(file_.c_str(), &opened, SQLITE_OPEN_READWRITE, nullptr);
  database_.reset(opened);
  check(code);
  execute("PRAGMA locking_mode = EXCLUSIVE");

  int version = 0;
  if (Statement query(*this, "PRAGMA user_version"); query.step()) {
    version = query.number(0);
  }
  if (version > kVersion) {
    base::fail(base::ErrorKind::kCorrupt,
               "{} has format version {}, and this release reads only up to {}", file_.string(),
               version, kVersion);
  }
  execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  if (version == 0) {
    execute(R"(BEGIN;
               CREATE TABLE records (kind TEXT, id TEXT, json TEXT NOT NULL, UNIQUE (kind, id));
               PRAGMA user_version = 2;
               COMMIT)");
  } else if (version == 1) {
    seal_version_1();
  }
  reserve_ = base::open_file(file_.string() + "-reserve", O_RDWR | O_CREAT);
  fill_reserve();
}

/// Version 1 held variables in the clear. Older copies of them lie in free pages and in the
/// write-ahead log, so the file is written anew. The version changes last, so that the next start
/// repeats what a crash cut short.
void Store::seal_version_1() {
  std::vector<Change> changes;
  for (Statement rows(*this, "SELECT kind, id, json FROM records"); rows.step();) {
    std::string sealed = seal_env(rows.text(2), vault_, owner_of_env(rows.text(0), rows.text(1)));
    if (sealed != rows.text(2)) {
      changes.push_back({std::string(rows.text(0)), std::string(rows.text(1)), std::move(sealed)});
    }
  }
  execute("BEGIN");
  for (const auto& [kind, id, json] : changes) {
    Statement(*this, "UPDATE records SET json = ? WHERE kind = ? AND id = ?", {*json, kind, id})
        .step();
  }
  execute(R"(COMMIT;
             PRAGMA temp_store = MEMORY;
             VACUUM;
             PRAGMA wal_checkpoint(TRUNCATE);
             PRAGMA user_version = 2)");
}

std::vector<base::Value> Store::load(const std::string& kind) const {
  std::vector<base::Value> records;
  for (auto& [id, record] : load_by_id(kind)) {
    records.push_back(std::move(record));
  }
  return records;
}

std::vector<std::pair<std::string, base::Value>> Store::load_by_id(const std::string& kind) const {
  std::vector<std::pair<std::string, base::Value>> records;
  Statement query(*this, "SELECT id, json FROM records WHERE kind = ? ORDER BY rowid", {kind});
  while (query.step()) {
    const std::string what = fmt::format("the {} {} in {}", kind, query.text(0), file_.string());
    const auto stored = base::Value::parse_json(query.text(1), what);
    if (has_sealed_env(stored)) {
      require_vault_key(vault_, file_.parent_path());
    }
    records.emplace_back(query.text(0),
                         open_env(stored, vault_, owner_of_env(kind, query.text(0))));
  }
  return records;
}

Task<> Store::commit(Change change) {
  if (change.json) {
    change.json = seal_env(*change.json, vault_, owner_of_env(change.kind, change.id));
  }
  const auto job = [&] { write(change); };
  co_await worker_.run(job);
}

void Store::write(const Change& change) {
  const auto remove = [&] {
    Statement(*this, "DELETE FROM records WHERE kind = ? AND id = ?", {change.kind, change.id})
        .step();
  };
  if (change.json) {
    Statement(*this,
              "INSERT INTO records VALUES (?, ?, ?) "
              "ON CONFLICT (kind, id) DO UPDATE SET json = excluded.json",
              {change.kind, change.id, *change.json})
        .step();
    fill_reserve();
    return;
  }
  try {
    remove();
  } catch (const base::Error&) {
    has_reserve_ = ::ftruncate(reserve_.get(), 0) < 0;
    remove();
  }
}

void Store::fill_reserve() {
  constexpr off_t kBytes = 2 * base::kMiB;
  has_reserve_ = has_reserve_ || ::fallocate(reserve_.get(), 0, 0, kBytes) == 0;
}

void Store::execute(const char* sql) const {
  check(::sqlite3_exec(database_.get(), sql, nullptr, nullptr, nullptr));
}

int Store::check(int code) const {
  if (code != SQLITE_OK && code != SQLITE_ROW && code != SQLITE_DONE) {
    if (code == SQLITE_FULL) {
      base::fail(base::ErrorKind::kSystem, "cannot write {}. {}", file_.string(), kStateDiskIsFull);
    }
    const bool damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB;
    base::fail(damaged ? base::ErrorKind::kCorrupt : base::ErrorKind::kSystem, "cannot use {}: {}",
               file_.string(), ::sqlite3_errmsg(database_.get()));
  }
  return code;
}

}  // namespace mayfly::agent
