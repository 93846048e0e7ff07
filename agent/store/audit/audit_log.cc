#include "agent/store/audit/audit_log.h"

#include <numeric>
#include <ranges>

#include <nlohmann/json.hpp>

#include "agent/async/log.h"
#include "agent/store/audit/format.h"
#include "agent/store/keys.h"
#include "base/error.h"
#include "base/scope_exit.h"

namespace mayfly::agent {
namespace {

using namespace std::chrono_literals;

/// A short call has ended after this long, so the write does not slow it down.
constexpr auto kBatchDelay = 100ms;
constexpr auto kRetryDelay = 1000ms;

std::size_t size_of(const std::deque<std::string>& entries) {
  return std::transform_reduce(entries.begin(), entries.end(), 0UZ, std::plus(), std::ranges::size);
}

}  // namespace

AuditLog::AuditLog(Path folder, audit::Rotation rotation, TaskGroup& background)
    : folder_(std::move(folder)), background_(background), writer_(folder_, rotation) {}

AuditLog::~AuditLog() {
  try {
    write_held();
  } catch (const std::exception& error) {
    log_warning(fmt::format("{} audit records are lost: {}", taken_.size() + lost_, error.what()));
  }
}

void AuditLog::record(const Caller& caller, std::string_view action, const base::Json& details) {
  std::string entry = audit::make_entry(caller.tenant, caller.key_id, action, details);
  {
    const std::scoped_lock lock(mutex_);
    // After a loss, records are dropped until the count is written, so that it marks a single gap.
    if (lost_ > 0 || held_bytes_ + entry.size() > kMaxHeldBytes) {
      ++lost_;
    } else {
      held_bytes_ += entry.size();
      queue_.push_back(std::move(entry));
    }
  }
  if (!std::exchange(will_write_, true)) {
    background_.start(write_soon());
  }
}

Task<> AuditLog::flush() {
  return writing_.run([this] { write_held(); });
}

Task<> AuditLog::sync_records() {
  return writing_.run([this] { write_held(/*with_anchor=*/false); });
}

Task<audit::Search> AuditLog::search(audit::Query query) {
  co_await flush();
  co_return audit::Search(folder_, std::move(query), last_seq_);
}

Task<std::vector<std::string>> AuditLog::read(audit::Search& search) {
  std::vector<std::string> records;
  const auto step = [&] { records = search.step(); };
  while (records.empty() && !search.is_done()) {
    co_await reading_.run(step);
  }
  co_return records;
}

Task<> AuditLog::until_more(audit::Search& search) {
  while (last_seq_ <= search.last_seq()) {
    co_await written_.wait();
  }
  search.extend(last_seq_);
}

Task<Verdict> AuditLog::verify() {
  co_await flush();
  Verdict verdict;
  const auto job = [&] { verdict = verify_audit_log(folder_); };
  co_await verifying_.run(job);
  co_return verdict;
}

Task<> AuditLog::write_soon() {
  const base::ScopeExit done([this] { will_write_ = false; });
  for (bool failing = false, idle = false; !idle;) {
    co_await sleep_for(failing ? kRetryDelay : kBatchDelay);
    try {
      co_await flush();
      failing = false;
    } catch (const std::exception& error) {
      if (!std::exchange(failing, true)) {
        log_warning(fmt::format("audit records wait in memory: {}", error.what()));
      }
    }
    written_.notify();
    const std::scoped_lock lock(mutex_);
    idle = !failing && held_bytes_ == 0 && lost_ == 0 && !anchor_lags_;
  }
}

void AuditLog::write_held(bool with_anchor) {
  for (bool again = true; again;) {
    again = take_queue();
    const base::ScopeExit release([this, before = size_of(taken_)] {
      const std::size_t written = before - size_of(taken_);
      last_seq_ = writer_.last_seq();
      const std::scoped_lock lock(mutex_);
      held_bytes_ -= written;
      anchor_lags_ = writer_.anchor_lags();
    });
    writer_.append(taken_, with_anchor);
  }
}

/// Whether a count of lost records is still to be taken, once those before the gap are written.
bool AuditLog::take_queue() {
  const std::scoped_lock lock(mutex_);
  std::ranges::move(queue_, std::back_inserter(taken_));
  queue_.clear();
  if (lost_ > 0 && taken_.empty()) {
    taken_.push_back(audit::make_entry(kOperatorTenant, "", "audit.lost", {{"count", lost_}}));
    held_bytes_ += taken_.back().size();
    lost_ = 0;
  }
  return lost_ > 0;
}

}  // namespace mayfly::agent
