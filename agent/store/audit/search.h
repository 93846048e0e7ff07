// Finds one tenant's records in the audit log's files, a bounded step at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/store/folders.h"
#include "base/fd.h"
#include "base/time.h"

namespace mayfly::agent::audit {

struct RecordHead;

struct Query {
  std::string tenant;
  std::optional<std::string> sandbox;
  /// Only records with a higher seq match.
  std::uint64_t after = 0;
  std::uint64_t limit = 1000;
  /// Only records of this time or later match.
  std::optional<base::WallTime> since;
  /// Each is an action, or the start of some up to a dot, such as "sandbox". Empty for any.
  std::vector<std::string> actions;
};

class Search {
 public:
  /// Records after `last_seq` may be half written, and are not looked at.
  Search(Path folder, Query query, std::uint64_t last_seq);

  bool is_done() const { return done_; }
  bool has_reached_limit() const { return query_.limit == 0; }
  std::uint64_t last_seq() const { return last_seq_; }

  /// Has a search that is done go on from where it stopped, up to a later record. A step then
  /// throws kConflict if records were rotated out of the log before it could read them.
  void extend(std::uint64_t last_seq);

  /// Blocks. The next records as JSON, which may be none. A damaged line is skipped.
  std::vector<std::string> step();

 private:
  void list_files_to_come();
  bool open_next_file();
  bool read_some(std::vector<std::string>& found);
  bool matches(const RecordHead& head, std::string_view line) const;

  Path folder_;
  Query query_;
  std::uint64_t last_seq_;
  /// As records have it, so that comparing text compares times. Empty for any.
  std::string since_;
  /// Text that every match holds, which spares parsing the other lines.
  std::string tenant_mark_;
  std::string sandbox_mark_;
  /// The files still to come, newest first.
  std::optional<std::vector<std::uint64_t>> files_;
  /// The file that is being read. It stays open, so its end can be read once it is rotated out.
  base::Fd file_;
  std::uint64_t first_seq_of_file_ = 0;
  std::uint64_t offset_ = 0;
  /// Of the last record that has been passed, matching or not.
  std::uint64_t passed_seq_ = 0;
  bool is_extended_ = false;
  bool done_ = false;
};

}  // namespace mayfly::agent::audit
