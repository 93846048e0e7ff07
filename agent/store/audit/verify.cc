#include "agent/store/audit/verify.h"

#include <algorithm>

#include "agent/store/audit/chain.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent {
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

Verdict verify_once(const Path& folder) {
  Verdict verdict;
  try {
    check(folder, verdict);
  } catch (const std::exception& error) {
    verdict.fault = base::printable(error.what(), base::kPageSize);
  }
  return verdict;
}

}  // namespace

Verdict verify_audit_log(const Path& folder) {
  // An agent that drops a file or moves the anchor as we look makes a fault that does not last.
  Verdict verdict = verify_once(folder);
  std::optional<std::string> earlier;
  for (int attempt = 1; verdict.fault && verdict.fault != earlier && attempt < kMaxAttempts;
       ++attempt) {
    earlier = std::exchange(verdict, verify_once(folder)).fault;
  }
  return verdict;
}

}  // namespace mayfly::agent
