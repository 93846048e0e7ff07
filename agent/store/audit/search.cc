#include "agent/store/audit/search.h"

#include <ranges>

#include <nlohmann/json.hpp>

#include "agent/store/audit/format.h"
#include "base/error.h"

namespace mayfly::agent::audit {
namespace {

constexpr std::size_t kStepBytes = 256 * base::kKiB;

/// Newest first.
std::vector<std::uint64_t> files_after(const Path& folder, std::uint64_t seq) {
  const auto all = list_files(folder).files;
  std::vector<std::uint64_t> files;
  for (const std::uint64_t file : std::views::reverse(all)) {
    files.push_back(file);
    if (file - 1 <= seq) {
      break;
    }
  }
  return files;
}

}  // namespace

Search::Search(Path folder, Query query, std::uint64_t last_seq)
    : folder_(std::move(folder)),
      query_(std::move(query)),
      last_seq_(last_seq),
      tenant_mark_(R"("tenant":)" + base::to_json_text(query_.tenant)),
      sandbox_mark_(query_.sandbox ? R"("sandbox":)" + base::to_json_text(*query_.sandbox) : "") {}

std::vector<std::string> Search::step() {
  if (!files_) {
    files_ = files_after(folder_, query_.after);
  }
  std::vector<std::string> found;
  if (files_->empty() || query_.limit == 0) {
    done_ = true;
    return found;
  }
  const Path path = file_path(folder_, files_->back());
  base::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno != ENOENT) {
    base::fail_errno("cannot open {}", path.string());
  }
  // A file that has gone since it was listed was rotated out of the log.
  if (file) {
    LineReader lines(std::move(file), path, offset_);
    const std::uint64_t pause = offset_ + kStepBytes;
    for (std::string_view line; !(line = lines.next()).empty();) {
      offset_ += line.size();
      if (matches(line)) {
        found.emplace_back(line.substr(0, line.size() - 1));
        --query_.limit;
      }
      if (offset_ >= pause || query_.limit == 0) {
        return found;
      }
    }
  }
  files_->pop_back();
  offset_ = 0;
  return found;
}

bool Search::matches(std::string_view line) const {
  if (!line.contains(tenant_mark_) || !line.contains(sandbox_mark_)) {
    return false;
  }
  const auto link = read_chain_fields(line);
  if (!link || link->seq <= query_.after || link->seq > last_seq_) {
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
