// Appends to the audit log's files, so that a crash at any moment leaves a log that verifies.
#pragma once

#include <deque>
#include <string>

#include "agent/store/audit/format.h"

namespace mayfly::agent::audit {

struct Rotation {
  /// The size at which the log continues in a new file.
  std::uint64_t file_bytes = 16 * base::kMiB;
  /// 0 keeps all files.
  std::uint64_t kept_files = 0;
};

/// Every call blocks. It never repairs what someone else has changed. It starts a new file, whose
/// first record says what it found.
class Writer {
 public:
  Writer(Path folder, Rotation rotation);

  /// Takes entries from the front as they reach the disk. If it throws, the rest can be tried
  /// again. Without `with_anchor`, moving the anchor past them may be left to a later call.
  void append(std::deque<std::string>& entries, bool with_anchor = true);
  bool anchor_lags() const { return anchor_lags_; }

  std::uint64_t last_seq() const { return anchor_.end.seq; }

 private:
  void resume(const std::vector<std::uint64_t>& files);
  void leave_behind(const std::string& fault);
  void check_file();
  void write_some(std::deque<std::string>& entries);
  void move_anchor();

  Path folder_;
  Rotation rotation_;
  Anchor anchor_;
  /// The file may end in a partial record from a write of ours that failed.
  bool torn_ = false;
  bool anchor_lags_ = false;
  /// There may be too many files after a new one, or if the last agent died before it deleted one.
  bool may_have_surplus_ = true;
  /// The entry that must be written before any other, and before the anchor.
  std::optional<std::string> damage_;
};

}  // namespace mayfly::agent::audit
