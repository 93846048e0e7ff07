#include "agent/store/audit/verify.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent {
namespace audit {
namespace {

/// Reports a fault in the line that follows `at`.
[[noreturn]] void broken(const Path& folder, const Position& at, std::string_view how) {
  base::fail(base::ErrorKind::kCorrupt, "{}, line {}: {}", file_path(folder, at.file).string(),
             at.seq + 2 - at.file, how);
}

std::string missing(std::uint64_t first, std::uint64_t last) {
  return first == last ? fmt::format("record {} is missing", first)
                       : fmt::format("records {} to {} are missing", first, last);
}

/// A write that was cut off ends early, or has zeros for the blocks that never reached the disk.
bool is_torn(std::string_view line) {
  return line.contains('\0') || (!line.ends_with('\n') && line.size() < kMaxLineBytes);
}

void step_over(std::string_view line, const Path& folder, const Position& anchored, Position& at) {
  const auto link = read_chain_fields(line);
  if (!link) {
    broken(folder, at, "it was altered or cut short, and does not match its hash");
  }
  if (link->seq != at.seq + 1) {
    broken(folder, at, fmt::format("record {} stands where {} belongs", link->seq, at.seq + 1));
  }
  if (!at.hash.empty() && link->previous != at.hash) {
    broken(folder, at, "it does not follow from the record before it. One of them was replaced");
  }
  if (link->seq == anchored.seq && link->hash != anchored.hash) {
    broken(folder, at, "it is not the record that the anchor names");
  }
  at.seq = link->seq;
  at.hash = link->hash;
  at.offset += line.size();
}

}  // namespace

void follow_chain(const Path& folder, std::span<const std::uint64_t> files,
                  const Position& anchored, Position& at,
                  const std::function<void(std::string_view line)>& visit) {
  for (const std::uint64_t file : files) {
    if (file < at.file) {
      continue;
    }
    const Path path = file_path(folder, file);
    if (file > at.seq + 1) {
      broken(folder, at,
             fmt::format("{}, before {}", missing(at.seq + 1, file - 1), path.filename().string()));
    }
    if (file != at.file) {
      if (file <= at.seq) {
        broken(folder, {.seq = file - 1, .file = file}, "the file overlaps the one before it");
      }
      at.file = file;
      at.offset = 0;
    }
    base::Fd opened = base::open_file(path);
    forget_cached(opened);
    LineReader lines(std::move(opened), path, at.offset);
    for (std::string_view line; !(line = lines.next()).empty();) {
      if (file == files.back() && at.seq >= anchored.seq && is_torn(line)) {
        return;
      }
      step_over(line, folder, anchored, at);
      visit(line);
    }
  }
  if (at.seq < anchored.seq) {
    broken(folder, at, missing(at.seq + 1, anchored.seq) + " from the end of the log");
  }
}

}  // namespace audit

namespace {

using base::ErrorKind;

constexpr int kMaxAttempts = 20;

void refuse_damage(std::string_view line, const Path& folder, const audit::Position& at) {
  if (!line.contains(audit::kDamageAction)) {
    return;
  }
  const auto where =
      fmt::format("{}, line {}", audit::file_path(folder, at.file).string(), at.seq + 1 - at.file);
  const auto record = base::Value::parse_json(line, where);
  if (record["action"].string() == audit::kDamageAction) {
    base::fail(ErrorKind::kCorrupt, "{}: at {} the agent found this: {}", where,
               record["time"].string(), record["fault"].string());
  }
}

void check(const Path& folder, Verdict& verdict) {
  // The anchor is read first, because all records that it covers are on the disk by then.
  const auto anchor = audit::read_anchor(folder);
  if (!anchor) {
    base::fail(ErrorKind::kCorrupt, "{} is missing or was altered",
               audit::anchor_path(folder).string());
  }
  const auto [files, stray] = audit::list_files(folder);

  // Old files are deleted after the anchor has moved, so the log may start earlier than it says.
  const std::uint64_t first = std::min(anchor->first_seq, files.empty() ? UINT64_MAX : files[0]);
  audit::Position at{.seq = first - 1, .hash = "", .file = first};
  audit::follow_chain(folder, files, anchor->end, at, [&](std::string_view line) {
    refuse_damage(line, folder, at);
    ++verdict.records;
    verdict.last_hash = at.hash;
  });
  if (stray) {
    base::fail(ErrorKind::kCorrupt, "{} is no file of the log's", stray->string());
  }
}

}  // namespace

Verdict verify_audit_log(const Path& folder) {
  // An agent that drops a file or moves the anchor as we look makes a fault that does not last.
  std::optional<std::string> earlier;
  for (int attempt = 1;; ++attempt) {
    Verdict verdict;
    try {
      check(folder, verdict);
    } catch (const std::exception& error) {
      verdict.fault = base::printable(error.what(), base::kPageSize);
    }
    if (!verdict.fault || verdict.fault == earlier || attempt == kMaxAttempts) {
      return verdict;
    }
    earlier = verdict.fault;
  }
}

}  // namespace mayfly::agent
