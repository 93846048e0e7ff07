// The audit log's format: files of hashed lines, and an anchor file that marks both ends of the
// log.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/store/folders.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/units.h"

namespace mayfly::agent::audit {

inline constexpr unsigned kVersion = 1;
inline constexpr std::size_t kHashSize = 64;
inline constexpr std::size_t kMaxLineBytes = 64 * base::kKiB;

/// The agent found the log tampered with, and continued it. Verification reports it as a fault.
inline constexpr std::string_view kDamageAction = "audit.damage";

/// A record's members from "time" on, which need no place in the chain yet. Details that would not
/// fit in a line are left out, largest first, and named in "omitted".
std::string make_entry(std::string_view tenant, std::string_view key_id, std::string_view action,
                       const base::Json& details);

/// The point just after a record.
struct Position {
  std::uint64_t seq = 0;
  std::string hash = std::string(kHashSize, '0');
  /// A file is known by the seq of its first record.
  std::uint64_t file = 1;
  std::uint64_t offset = 0;
};

/// The line that follows `end`, which is moved past it.
std::string make_line(std::string_view entry, Position& end);

/// The members at the start of a line, as they are written there.
struct RecordHead {
  std::uint64_t seq = 0;
  std::string_view time;
  std::string_view action;
};

/// Much cheaper than parsing the line, but it does not check the hash.
std::optional<RecordHead> read_head(std::string_view line);

struct ChainFields {
  std::uint64_t seq = 0;
  std::string_view previous;
  std::string_view hash;
};

/// Nothing if the line is no whole record, or does not match its own hash.
std::optional<ChainFields> read_chain_fields(std::string_view line);

/// It is written after the records that it covers, so the log may continue past its end.
struct Anchor {
  std::uint64_t first_seq = 1;
  Position end;
};

Path anchor_path(const Path& folder);

/// Nothing if it is missing or altered. Throws if it is unreadable, or from a newer release.
std::optional<Anchor> read_anchor(const Path& folder);
void write_anchor(const Path& folder, const Anchor& anchor);

Path file_path(const Path& folder, std::uint64_t file);

struct LogFiles {
  /// Oldest first.
  std::vector<std::uint64_t> files;
  /// A file that is not part of the log, but that *.jsonl would match.
  std::optional<Path> stray;
};

LogFiles list_files(const Path& folder);

/// Has the next read come from the disk. A share's cache would hide changes made from outside.
void forget_cached(const base::Fd& file);

class LineReader {
 public:
  LineReader(base::Fd file, Path path, std::uint64_t offset);

  /// With its newline, unless the file or kMaxLineBytes ends first; empty at the end of the file.
  /// Valid until the next call.
  std::string_view next();

 private:
  base::Fd file_;
  Path path_;
  std::string buffer_;
  std::size_t start_ = 0;
};

}  // namespace mayfly::agent::audit
