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
#include "agent/store/audit/search.h"
#include "agent/store/audit/verify.h"
#include "agent/store/audit/writer.h"
#include "agent/store/caller.h"
#include "agent/store/folders.h"
#include "base/json.h"

namespace mayfly::agent {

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
  /// The same, but the anchor follows with the next batch. The records need no anchor to outlast a
  /// crash, so a reply does not have to wait for that second sync.
  Task<> sync_records();

  /// A search of all records so far, for read().
  Task<audit::Search> search(audit::Query query);

  /// The next records that it finds, as JSON; none once there are no more.
  Task<std::vector<std::string>> read(audit::Search& search);

  /// Waits until there are records after those of a search that is done, and extends it to them.
  Task<> until_more(audit::Search& search);

  Task<Verdict> verify();

 private:
  Task<> write_soon();
  void write_held(bool with_anchor = true);
  bool take_queue();

  Path folder_;
  TaskGroup& background_;
  bool will_write_ = false;
  /// Notified once for each batch, however often the log is flushed.
  Signal written_;

  /// Shared with the writing thread. `held_bytes_` counts what that has taken and not written, too.
  std::mutex mutex_;
  std::deque<std::string> queue_;
  std::size_t held_bytes_ = 0;
  std::uint64_t lost_ = 0;
  bool anchor_lags_ = false;
  std::atomic<std::uint64_t> last_seq_ = 0;

  /// Only the writing thread uses these.
  audit::Writer writer_;
  std::deque<std::string> taken_;

  Worker writing_;
  Worker reading_;
  Worker verifying_;
};

}  // namespace mayfly::agent
