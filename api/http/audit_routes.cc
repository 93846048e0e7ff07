// /v1/audit.

#include <nlohmann/json.hpp>

#include "api/http/handlers.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

constexpr std::uint64_t kMaxRecords = 10'000;
constexpr std::size_t kPieceBytes = 64 * base::kKiB;
constexpr std::string_view kJson = "application/json";

agent::audit::Query read_query(const Request& request) {
  agent::audit::Query query{.tenant = request.caller().tenant};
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
  query.after = request.number("after", 0, UINT64_MAX).value_or(query.after);
  query.limit = request.number("limit", 1, kMaxRecords).value_or(query.limit);
  return query;
}

Task<> send_if_full(Exchange& exchange, std::string& piece) {
  if (piece.size() >= kPieceBytes) {
    std::string full = std::exchange(piece, {});
    co_await exchange.reply_piece(kJson, std::move(full), false);
  }
}

}  // namespace

Task<> get_audit(Request& request) {
  const agent::AuditHandle audit = request.service.audit(request.context);
  std::string piece = "[";
  const char* separator = "";
  const agent::AuditHandle::Records send = [&](const std::vector<std::string>& records) {
    for (const std::string& record : records) {
      piece.append(std::exchange(separator, ",\n")).append(record);
    }
    return send_if_full(request.exchange, piece);
  };
  co_await audit.search(read_query(request), send);
  piece += "]\n";
  co_await request.exchange.reply_piece(kJson, piece, true);
}

Task<> get_audit_verify(Request& request) {
  const agent::Verdict verdict = co_await request.service.host(request.context).verify_audit_log();
  const base::Json reply = {{"ok", !verdict.fault},
                            {"records", verdict.records},
                            {"last_hash", verdict.last_hash},
                            {"fault", verdict.fault ? base::Json(*verdict.fault) : base::Json()}};
  co_await request.reply(reply);
}

}  // namespace mayfly::api::http
