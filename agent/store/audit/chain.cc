#include "agent/store/audit/chain.h"

#include "base/error.h"

namespace mayfly::agent::audit {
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

}  // namespace mayfly::agent::audit
