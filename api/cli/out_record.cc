#include "api/cli/out_record.h"

#include <sqlite3.h>

#include "base/error.h"

namespace mayfly::api::cli {

std::string version_of(const struct stat& status) {
  return fmt::format("{} {} {}.{:09}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

OutRecord::OutRecord(agent::Path file)
    : file_(std::move(file)), database_(nullptr, ::sqlite3_close) {
  agent::make_private_folder(file_.parent_path());
  sqlite3* opened = nullptr;
  const int result = ::sqlite3_open(file_.c_str(), &opened);
  database_.reset(opened);
  if (result != SQLITE_OK) {
    fail();
  }
  constexpr int kBusyTimeoutMs = 30'000;
  ::sqlite3_busy_timeout(opened, kBusyTimeoutMs);
  const std::string version = query("PRAGMA user_version");
  if (version == "0") {
    query("BEGIN IMMEDIATE");
    query("CREATE TABLE IF NOT EXISTS files (path TEXT PRIMARY KEY, version TEXT NOT NULL)");
    query("PRAGMA user_version = 1");
    query("COMMIT");
  } else if (version != "1") {
    base::fail(base::ErrorKind::kCorrupt,
               "{} has format version {}, and this release reads only up to 1", file_.string(),
               version);
  }
}

bool OutRecord::has(const std::string& path, const std::string& version) const {
  return query("SELECT version FROM files WHERE path = ?", {path}) == version;
}

void OutRecord::add(const std::map<std::string, std::string>& versions) {
  query("BEGIN IMMEDIATE");
  for (const auto& [path, version] : versions) {
    query("REPLACE INTO files VALUES (?, ?)", {path, version});
  }
  // A file that is forgotten counts as the user's, which loses nothing.
  query("DELETE FROM files WHERE rowid <= (SELECT max(rowid) FROM files) - 200000");
  query("COMMIT");
}

std::string OutRecord::query(const char* sql,
                             std::initializer_list<std::string_view> values) const {
  sqlite3_stmt* prepared = nullptr;
  if (::sqlite3_prepare_v2(database_.get(), sql, -1, &prepared, nullptr) != SQLITE_OK) {
    fail();
  }
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(prepared,
                                                                        ::sqlite3_finalize);
  for (int index = 0; const std::string_view value : values) {
    ::sqlite3_bind_text(prepared, ++index, value.data(), static_cast<int>(value.size()), nullptr);
  }
  const int result = ::sqlite3_step(prepared);
  if (result != SQLITE_ROW && result != SQLITE_DONE) {
    fail();
  }
  const unsigned char* text = result == SQLITE_ROW ? ::sqlite3_column_text(prepared, 0) : nullptr;
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

void OutRecord::fail() const {
  base::fail(base::ErrorKind::kSystem, "cannot use {}: {}", file_.string(),
             ::sqlite3_errmsg(database_.get()));
}

}  // namespace mayfly::api::cli
