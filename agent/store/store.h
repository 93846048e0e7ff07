// The records that outlast the agent, in SQLite. They are read once, at the start. Their
// environment variables are sealed on the way in and opened on the way out.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/async/worker.h"
#include "agent/store/folders.h"
#include "agent/store/vault.h"
#include "base/fd.h"
#include "base/json.h"

struct sqlite3;

namespace mayfly::agent {

class Store {
 public:
  static constexpr int kVersion = 2;

  struct Change {
    /// Such as "sandbox" or "key".
    std::string kind;
    std::string id;
    /// Without it, the record is removed.
    std::optional<std::string> json;
  };

  /// For records that a fleet shares: commit(), or what a fleet does in its place.
  using Commit = std::function<Task<>(Change)>;

  /// Makes the file if it is missing, and migrates an older one. Throws kCorrupt if it is damaged,
  /// or from a newer release. The vault's key lies beside it.
  explicit Store(Path file);

  /// In the order they were first written. Blocks.
  std::vector<base::Value> load(const std::string& kind) const;

  std::vector<std::pair<std::string, base::Value>> load_by_id(const std::string& kind) const;

  /// Returns once the change would survive a power cut. A removal works on a full disk too.
  Task<> commit(Change change);

 private:
  class Statement;

  void execute(const char* sql) const;
  void seal_version_1();
  void write(const Change& change);
  void fill_reserve();
  int check(int code) const;

  Path file_;
  /// Reads its key at first use.
  mutable Vault vault_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
  /// Space that is given up when there is none for the record of a removal.
  base::Fd reserve_;
  bool has_reserve_ = false;
  Worker worker_;
};

}  // namespace mayfly::agent
