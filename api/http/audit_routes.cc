#include "api/http/audit_routes.h"

#include <nlohmann/json.hpp>

#include "agent/store/audit/audit_log.h"
#include "agent/store/keys.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

constexpr std::uint64_t kMaxRecords = 10'000;
constexpr std::size_t kPieceBytes = 64 * base::kKiB;
constexpr std::string_view kJson = "application/json";

agent::audit::Query read_query(const Request& request) {
  agent::audit::Query query{.tenant = request.caller.tenant};
  for (const auto& [name, value] : request.query()) {
    if (name == "tenant") {
      query.tenant = agent::tenant_named(value);
    } else if (name == "sandbox") {
      const std::string id = base::fold(value);
      query.sandbox = id.empty() ? std::nullopt : std::optional(id);
    } else if (name != "after" && name != "limit") {
      base::fail(base::ErrorKind::kInvalid,
                 "\"{}\" is not a supported parameter. They are: sandbox, after, limit, tenant",
                 base::printable(name));
    }
  }
  if (query.tenant != request.caller.tenant) {
    agent::require_operator(request.caller, "read another tenant's audit records");
  }
  query.after = request.number("after", 0, UINT64_MAX).value_or(query.after);
  query.limit = request.number("limit", 1, kMaxRecords).value_or(query.limit);
  return query;
}

}  // namespace

Task<> get_audit(Request& request) {
  agent::AuditLog& audit = request.agent.audit();
  const agent::audit::Query query = read_query(request);
  agent::audit::Search search = co_await audit.search(query);

  std::string piece = "[";
  const char* separator = "";
  while (!search.is_done()) {
    const std::vector<std::string> records = co_await audit.read(search);
    for (const std::string& record : records) {
      piece.append(std::exchange(separator, ",\n")).append(record);
    }
    if (piece.size() >= kPieceBytes) {
      co_await request.exchange.reply_piece(kJson, piece, false);
      piece.clear();
    }
  }
  piece += "]\n";
  co_await request.exchange.reply_piece(kJson, piece, true);
}

Task<> get_audit_verify(Request& request) {
  const agent::Verdict verdict = co_await request.agent.audit().verify();
  const base::Json reply = {{"ok", !verdict.fault},
                            {"records", verdict.records},
                            {"last_hash", verdict.last_hash},
                            {"fault", verdict.fault ? base::Json(*verdict.fault) : base::Json()}};
  co_await request.reply(reply);
}

}  // namespace mayfly::api::http
