// Remembers which files --out has written, so that it can tell them from the user's own.
#pragma once

#include <sys/stat.h>

#include <map>
#include <memory>
#include <string>

#include "agent/store/folders.h"

// NOLINTNEXTLINE(readability-identifier-naming)
struct sqlite3;

namespace mayfly::api::cli {

/// Changes when a file is written or replaced, and not with its mode.
std::string version_of(const struct stat& status);

/// A SQLite database, which several commands may use at once. Paths are absolute.
class OutRecord {
 public:
  static agent::Path default_file() { return agent::default_state_folder() / "out.db"; }

  /// Makes the file if it is missing. Throws if it is damaged, or from a later release.
  explicit OutRecord(agent::Path file);

  bool has(const std::string& path, const std::string& version) const;
  void add(const std::map<std::string, std::string>& versions);

 private:
  /// Returns the first column of the first row, if there is one.
  std::string query(const char* sql, std::initializer_list<std::string_view> values = {}) const;
  [[noreturn]] void fail() const;

  agent::Path file_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
};

}  // namespace mayfly::api::cli
