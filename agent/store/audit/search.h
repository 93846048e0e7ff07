// Finds one tenant's records in the audit log's files, a bounded step at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/store/folders.h"

namespace mayfly::agent::audit {

struct Query {
  std::string tenant;
  std::optional<std::string> sandbox;
  /// Only records with a higher seq match.
  std::uint64_t after = 0;
  std::uint64_t limit = 1000;
};

class Search {
 public:
  /// Records after `last_seq` may be half written, and are not looked at.
  Search(Path folder, Query query, std::uint64_t last_seq);

  bool is_done() const { return done_; }

  /// Blocks. The next records as JSON, which may be none. A damaged line is skipped.
  std::vector<std::string> step();

 private:
  bool matches(std::string_view line) const;

  Path folder_;
  Query query_;
  std::uint64_t last_seq_;
  /// Text that every match holds, which spares parsing the other lines.
  std::string tenant_mark_;
  std::string sandbox_mark_;
  /// The files still to come, newest first.
  std::optional<std::vector<std::uint64_t>> files_;
  std::uint64_t offset_ = 0;
  bool done_ = false;
};

}  // namespace mayfly::agent::audit
