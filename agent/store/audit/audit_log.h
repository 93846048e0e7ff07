// Records who did what, in files whose records are chained by their hashes, and searches them.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "agent/async/task.h"
#include "agent/async/task_group.h"
#include "agent/async/worker.h"
#include "agent/store/audit/redact.h"
#include "agent/store/audit/verify.h"
#include "agent/store/audit/writer.h"
#include "agent/store/caller.h"
#include "agent/store/folders.h"
#include "base/json.h"

namespace mayfly::agent {
namespace audit {

struct Query {
  std::string tenant;
  std::optional<std::string> sandbox;
  /// Only records with a higher seq match.
  std::uint64_t after = 0;
  std::uint64_t limit = 1000;
};

/// Finds one tenant's records, a bounded step at a time.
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

}  // namespace audit

class AuditLog {
 public:
  /// The limit on records that wait for the disk. Further ones are only counted, in "audit.lost".
  static constexpr std::size_t kMaxHeldBytes = 16 * base::kMiB;

  /// Continues from the last record in `folder`.
  AuditLog(Path folder, audit::Rotation rotation, TaskGroup& background);

  /// Writes what was recorded as the last tasks ended.
  ~AuditLog();

  /// Returns at once, and never throws. The record reaches the disk within a moment. `details` is
  /// an object, whose members join the record's own; "sandbox" is one that readers can filter by.
  void record(const Caller& caller, std::string_view action, const base::Json& details);

  /// Returns once all records so far are on the disk. Throws if they cannot be written.
  Task<> flush();

  /// A search of all records so far, for read().
  Task<audit::Search> search(audit::Query query);

  /// The next records that it finds, as JSON; none once there are no more.
  Task<std::vector<std::string>> read(audit::Search& search);

  Task<Verdict> verify();

 private:
  Task<> write_soon();
  void write_held();
  bool take_queue();

  Path folder_;
  TaskGroup& background_;
  bool will_write_ = false;

  /// Shared with the writing thread. `held_bytes_` counts what that has taken and not written, too.
  std::mutex mutex_;
  std::deque<std::string> queue_;
  std::size_t held_bytes_ = 0;
  std::uint64_t lost_ = 0;
  std::atomic<std::uint64_t> last_seq_ = 0;

  /// Only the writing thread uses these.
  audit::Writer writer_;
  std::deque<std::string> taken_;

  Worker writing_;
  Worker reading_;
  Worker verifying_;
};

}  // namespace mayfly::agent
