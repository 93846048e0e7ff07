#include "agent/store/audit/search.h"

#include <algorithm>
#include <array>
#include <ranges>

#include <nlohmann/json.hpp>

#include "agent/store/audit/format.h"
#include "base/error.h"
#include "base/file.h"

namespace mayfly::agent::audit {
namespace {

constexpr std::size_t kStepBytes = 256 * base::kKiB;

/// Empty if the file is gone, or does not start with a record.
std::string time_of_first_record(const Path& path) {
  const base::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 512> start;
  const auto head = read_head(file ? base::read_some(file.get(), start, path.string()) : "");
  return head ? std::string(head->time) : "";
}

/// Whether all of a file's records are from before `time`. If the clock was set back while the file
/// was written, the next file begins earlier than this one, and nothing is known.
bool ends_before(const Path& file, const Path& next_file, std::string_view time) {
  const std::string start = time_of_first_record(file);
  const std::string end = time_of_first_record(next_file);
  return !start.empty() && start <= end && end < time;
}

/// The start of a line that is not far before the first record after `seq`.
std::uint64_t bisect(const base::Fd& file, const Path& path, std::uint64_t seq) {
  std::uint64_t low = 0;
  std::uint64_t high = base::file_size(file, path.string());
  while (high > low + 2 * kMaxLineBytes) {
    const std::uint64_t middle = low + (high - low) / 2;
    LineReader lines(file.duplicate(), path, middle);
    const std::uint64_t start = middle + lines.next().size();
    const auto link = read_chain_fields(lines.next());
    if (link && link->seq <= seq) {
      low = start;
    } else {
      high = middle;
    }
  }
  return low;
}

bool is_under(std::string_view action, std::string_view start) {
  return action.starts_with(start) &&
         (action.size() == start.size() || action[start.size()] == '.');
}

}  // namespace

Search::Search(Path folder, Query query, std::uint64_t last_seq)
    : folder_(std::move(folder)),
      query_(std::move(query)),
      last_seq_(last_seq),
      since_(query_.since ? base::time_text(*query_.since) : ""),
      tenant_mark_(R"("tenant":)" + base::to_json_text(query_.tenant)),
      sandbox_mark_(query_.sandbox ? R"("sandbox":)" + base::to_json_text(*query_.sandbox) : "") {}

void Search::extend(std::uint64_t last_seq) {
  query_.after = std::max(query_.after, std::exchange(last_seq_, last_seq));
  passed_seq_ = query_.after;
  files_.reset();
  is_extended_ = true;
  done_ = false;
}

std::vector<std::string> Search::step() {
  std::vector<std::string> found;
  if (has_reached_limit()) {
    done_ = true;
  } else if (!file_ || !read_some(found)) {
    done_ = passed_seq_ >= last_seq_ || !open_next_file();
  }
  return found;
}

void Search::list_files_to_come() {
  const auto all = list_files(folder_).files;
  files_.emplace();
  for (const std::uint64_t file : std::views::reverse(all)) {
    if (file <= first_seq_of_file_) {
      break;
    }
    // The writer may still replace what a later file holds.
    if (file <= last_seq_) {
      files_->push_back(file);
    }
    if (file - 1 <= query_.after) {
      break;
    }
  }
}

/// False if no file is left. Otherwise it has opened one, or has passed one over.
bool Search::open_next_file() {
  if (!files_) {
    list_files_to_come();
  }
  if (is_extended_ && (files_->empty() || files_->back() > passed_seq_ + 1)) {
    const auto anchor = read_anchor(folder_);
    if (anchor && anchor->first_seq > passed_seq_ + 1) {
      base::fail(base::ErrorKind::kConflict,
                 "the records {} to {} were removed before they could be sent. Raise audit-files",
                 passed_seq_ + 1, anchor->first_seq - 1);
    }
  }
  if (files_->empty()) {
    return false;
  }
  first_seq_of_file_ = files_->back();
  files_->pop_back();
  file_ = {};
  const Path path = file_path(folder_, first_seq_of_file_);
  if (!since_.empty() && !files_->empty() &&
      ends_before(path, file_path(folder_, files_->back()), since_)) {
    passed_seq_ = files_->back() - 1;
    return true;
  }
  file_ = base::Fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  // A file that has gone since it was listed was rotated out of the log.
  if (!file_ && errno != ENOENT) {
    base::fail_errno("cannot open {}", path.string());
  }
  offset_ = file_ && first_seq_of_file_ <= query_.after ? bisect(file_, path, query_.after) : 0;
  return true;
}

/// False once the open file has no more to give. The offset then stays before any line that is not
/// on record yet, since the writer may cut such a line off and write another.
bool Search::read_some(std::vector<std::string>& found) {
  LineReader lines(file_.duplicate(), file_path(folder_, first_seq_of_file_), offset_);
  const std::uint64_t pause = offset_ + kStepBytes;
  while (offset_ < pause && !has_reached_limit()) {
    const std::string_view line = lines.next();
    if (!line.ends_with('\n') && line.size() < kMaxLineBytes) {
      return false;
    }
    const auto head = read_head(line);
    if (head && head->seq > last_seq_ && passed_seq_ >= last_seq_) {
      return false;
    }
    offset_ += line.size();
    if (head && head->seq <= last_seq_) {
      passed_seq_ = head->seq;
    }
    if (head && matches(*head, line)) {
      found.emplace_back(line.substr(0, line.size() - 1));
      --query_.limit;
    }
  }
  return true;
}

/// The cheap tests come first, so only a line that passes them is hashed and parsed.
bool Search::matches(const RecordHead& head, std::string_view line) const {
  if (head.seq <= query_.after || head.seq > last_seq_ || head.time < since_) {
    return false;
  }
  const auto is_wanted = [&](const std::string& start) { return is_under(head.action, start); };
  if (!query_.actions.empty() && std::ranges::none_of(query_.actions, is_wanted)) {
    return false;
  }
  if (!line.contains(tenant_mark_) || !line.contains(sandbox_mark_) || !read_chain_fields(line)) {
    return false;
  }
  try {
    const auto record = base::Value::parse_json(line, "a record");
    return record["tenant"].string() == query_.tenant &&
           (!query_.sandbox || record["sandbox"].string() == *query_.sandbox);
  } catch (const base::Error&) {
    return false;
  }
}

}  // namespace mayfly::agent::audit
