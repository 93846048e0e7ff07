#include "agent/store/audit/writer.h"

#include <unistd.h>

#include <algorithm>

#include <nlohmann/json.hpp>

#include "agent/async/log.h"
#include "agent/store/audit/verify.h"
#include "agent/store/keys.h"
#include "base/error.h"
#include "base/file.h"

namespace mayfly::agent::audit {
namespace {

/// Bounds the work that is done again at each attempt on a full disk.
constexpr std::size_t kBatchBytes = base::kMiB;

std::uint64_t size_of(const Path& path) { return exists(path) ? file_size(path) : 0; }

std::uint64_t count_lines(const Path& path) {
  LineReader lines(base::open_file(path), path, 0);
  std::uint64_t count = 0;
  while (!lines.next().empty()) {
    ++count;
  }
  return count;
}

}  // namespace

Writer::Writer(Path folder, Rotation rotation) : folder_(std::move(folder)), rotation_(rotation) {
  make_private_folder(folder_);
  const auto files = list_files(folder_).files;
  if (const auto anchor = read_anchor(folder_)) {
    anchor_ = *anchor;
    resume(files);
  } else if (files.empty() && !exists(anchor_path(folder_))) {
    write_anchor(folder_, anchor_);
    base::sync_file(base::open_file(folder_ / ".."), folder_.string());
  } else {
    anchor_.first_seq = files.empty() ? 1 : files.front();
    leave_behind(anchor_path(folder_).string() + " is missing or was altered");
    // The records before the break can still be verified if the chain goes on from them.
    Position at{.seq = anchor_.first_seq - 1, .hash = "", .file = anchor_.first_seq};
    try {
      follow_chain(folder_, files, {}, at, [&](std::string_view) { anchor_.end.hash = at.hash; });
    } catch (const base::Error& error) {
      log_warning(error.what());
    }
  }
}

void Writer::append(std::deque<std::string>& entries, bool with_anchor) {
  while (true) {
    // A new file has the anchor moved at once, since that is what lets old ones be removed.
    if (anchor_lags_ && (with_anchor || may_have_surplus_)) {
      move_anchor();
    }
    if (entries.empty()) {
      return;
    }
    check_file();
    write_some(entries);
  }
}

/// Accepts the records that an agent wrote just before it died, and had no time to anchor.
void Writer::resume(const std::vector<std::uint64_t>& files) {
  const Position anchored = anchor_.end;
  const Path path = file_path(folder_, anchored.file);
  if (size_of(path) < anchored.offset) {
    leave_behind(path.string() + " is missing or was cut short");
    return;
  }
  try {
    follow_chain(folder_, files, anchored, anchor_.end, [](std::string_view) {});
  } catch (const base::Error& error) {
    if (error.kind() != base::ErrorKind::kCorrupt) {
      throw;
    }
    leave_behind(error.what());
    return;
  }
  const Path last = file_path(folder_, anchor_.end.file);
  torn_ = size_of(last) > anchor_.end.offset;
  if (anchor_.end.seq != anchored.seq) {
    // They may be only in the page cache so far.
    base::sync_file(base::open_file(last), last.string());
    base::sync_file(base::open_file(folder_), folder_.string());
    anchor_lags_ = true;
  }
}

void Writer::leave_behind(const std::string& fault) {
  log_warning("the audit log is damaged, and goes on in a new file: " + fault);
  damage_ = make_entry(kOperatorTenant, "", kDamageAction, {{"fault", fault}});
  Position& end = anchor_.end;
  if (const auto files = list_files(folder_).files; !files.empty()) {
    // No seq, and so no file's name, is used twice.
    const std::uint64_t lines = count_lines(file_path(folder_, files.back()));
    end.seq = std::max(end.seq, files.back() + std::max<std::uint64_t>(lines, 1) - 1);
  }
  end.file = end.seq + 1;
  end.offset = 0;
}

/// Leaves the file that comes next as long as the anchor says.
void Writer::check_file() {
  make_private_folder(folder_);
  const Path path = file_path(folder_, anchor_.end.file);
  const std::uint64_t size = size_of(path);
  if (torn_ && size > anchor_.end.offset) {
    const base::Fd file = base::open_file(path, O_RDWR);
    base::check(::ftruncate(file.get(), static_cast<off_t>(anchor_.end.offset)),
                "cannot cut an unfinished record from {}", path.string());
    base::sync_file(file, path.string());
  } else if (size != anchor_.end.offset) {
    leave_behind(path.string() + " was changed while the agent ran");
  }
  torn_ = false;

  if (anchor_.end.offset >= rotation_.file_bytes) {
    anchor_.end.file = anchor_.end.seq + 1;
    anchor_.end.offset = 0;
    check_file();
  }
}

void Writer::write_some(std::deque<std::string>& entries) {
  Position end = anchor_.end;
  std::string lines = damage_ ? make_line(*damage_, end) : "";
  auto next = entries.begin();
  do {
    lines += make_line(*next++, end);
  } while (next != entries.end() && end.offset < rotation_.file_bytes &&
           lines.size() < kBatchBytes);

  const Path path = file_path(folder_, end.file);
  const base::Fd file = base::open_file(path, O_RDWR | O_CREAT);
  torn_ = true;
  base::write_at(file, anchor_.end.offset, std::as_bytes(std::span(lines)), path.string());
  base::sync_file(file, path.string());
  if (anchor_.end.offset == 0) {
    base::sync_file(base::open_file(folder_), folder_.string());
    may_have_surplus_ = true;
  }
  torn_ = false;

  entries.erase(entries.begin(), next);
  damage_.reset();
  anchor_.end = std::move(end);
  anchor_lags_ = true;
}

void Writer::move_anchor() {
  std::vector<std::uint64_t> dropped;
  if (may_have_surplus_ && rotation_.kept_files > 0) {
    dropped = list_files(folder_).files;
    std::erase_if(dropped, [&](std::uint64_t file) { return file > anchor_.end.file; });
    const std::size_t count = dropped.size() - std::min(dropped.size(), rotation_.kept_files);
    if (count > 0) {
      anchor_.first_seq = std::max(anchor_.first_seq, dropped[count]);
    }
    dropped.resize(count);
  }
  write_anchor(folder_, anchor_);
  anchor_lags_ = false;
  may_have_surplus_ = false;

  for (const std::uint64_t file : dropped) {
    const Path path = file_path(folder_, file);
    if (::unlink(path.c_str()) < 0) {
      log_warning(fmt::format("cannot remove {}: {}", path.string(), base::describe_errno(errno)));
      break;
    }
  }
}

}  // namespace mayfly::agent::audit
