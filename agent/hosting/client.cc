#include "agent/hosting/client.h"

#include <nlohmann/json.hpp>

#include "agent/async/log.h"
#include "agent/sandbox/fields.h"
#include "base/error.h"
#include "base/scope_exit.h"
#include "base/text.h"

namespace mayfly::agent::hosting {
namespace {

constexpr std::uint64_t kLogRecordsPerSecond = 5;
constexpr std::size_t kMaxLogRecordBytes = 2000;

}  // namespace

void Client::show_denial(const gateway::Denial& denial, std::string_view flag) {
  // The audit log has them all anyway.
  if (is_command_) {
    show(Frame::kDenial,
         base::to_json_text(
             {{"destination", denial.destination}, {"reason", denial.reason}, {"flag", flag}}));
  }
}

Task<std::string> Client::run_file_job(std::string_view job, std::string sandbox) {
  const std::uint64_t number = ++last_job_;
  const std::optional<base::Value>& report = reports_[number];
  const base::ScopeExit forget([&] { reports_.erase(number); });
  post_file_job(job, sandbox, number);
  while (!report) {
    if (outbox.is_closed()) {
      base::fail(base::ErrorKind::kConflict, "the client that had the files has gone");
    }
    co_await reported_.wait();
  }
  if (const std::string error = read_text(*report, "error"); !error.empty()) {
    base::fail(base::ErrorKind::kConflict, "{}", error);
  }
  co_return read_text(*report, "notes");
}

void Client::post_file_job(std::string_view job, const std::string& sandbox, std::uint64_t number) {
  outbox.post(Frame::kFileJob,
              base::to_json_text({{"number", number}, {"job", job}, {"sandbox", sandbox}}));
}

void Client::end_file_job(const base::Value& report) {
  if (const auto found = reports_.find(report["number"].integer<std::uint64_t>());
      found != reports_.end()) {
    found->second = report;
    reported_.notify();
  }
}

void Client::show(Frame type, std::string_view text) {
  if (is_command_) {
    outbox.offer(type, std::string(text));
  } else if (log_limiter_.admit(kLogRecordsPerSecond)) {
    // In quotes, so that no line can pass for one of the agent's.
    const std::string start = base::printable(base::trim(text), kMaxLogRecordBytes);
    log_info(fmt::format("MCP server of {}: {}", caller.tenant, base::to_json_text(start)));
  }
}

}  // namespace mayfly::agent::hosting
