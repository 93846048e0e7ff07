// A tenant's keys and its audit log.

#include <ranges>

#include <nlohmann/json.hpp>

#include "api/http/handlers.h"
#include "api/server/events.h"
#include "api/wire/times.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

using agent::Scope;

base::Json json_of(const agent::Key& key) {
  return {{"id", key.id},
          {"tenant", key.tenant},
          {"scopes", agent::names_of(key.scopes)},
          {"created_at", key.created_at}};
}

constexpr std::uint64_t kMaxRecords = 10'000;
constexpr std::size_t kPieceBytes = 64 * base::kKiB;
constexpr std::string_view kJson = "application/json";

/// "sandbox", "sandbox." and "sandbox.*" all stand for every action that starts so.
void add_actions(std::vector<std::string>& actions, std::string_view list) {
  constexpr std::size_t kMaxActions = 32;
  for (const auto each : std::views::split(list.empty() ? " " : list, ',')) {
    std::string action = base::fold({each.begin(), each.end()});
    action.erase(action.find_last_not_of(".*") + 1);
    if (action.empty() || action.find_first_not_of("abcdefghijklmnopqrstuvwxyz._") != action.npos) {
      base::fail(base::ErrorKind::kInvalid,
                 "\"action\" takes names such as sandbox.create or egress, not \"{}\"",
                 base::printable(list));
    }
    if (actions.size() == kMaxActions) {
      base::fail(base::ErrorKind::kInvalid, "\"action\" takes at most {} names", kMaxActions);
    }
    actions.push_back(std::move(action));
  }
}

agent::audit::Query read_query(const Request& request) {
  agent::audit::Query query{.tenant = request.caller().tenant};
  for (const auto& [name, value] : request.query()) {
    if (name == "tenant") {
      query.tenant = agent::tenant_named(value);
    } else if (name == "sandbox") {
      const std::string id = base::fold(value);
      query.sandbox = id.empty() ? std::nullopt : std::optional(id);
    } else if (name == "since") {
      query.since = read_time(value, "\"since\"");
    } else if (name == "action") {
      add_actions(query.actions, value);
    } else if (name != "after" && name != "limit" && name != "follow") {
      base::fail(base::ErrorKind::kInvalid,
                 "\"{}\" is not a supported parameter. They are: sandbox, action, since, after, "
                 "limit, follow, tenant",
                 base::printable(name));
    }
  }
  query.after = request.number("after", 0, UINT64_MAX).value_or(query.after);
  query.limit = request.number("limit", 1, kMaxRecords)
                    .value_or(request.flag("follow") ? UINT64_MAX : query.limit);
  return query;
}

Task<> send_if_full(Exchange& exchange, std::string& piece) {
  if (piece.size() >= kPieceBytes) {
    std::string full = std::exchange(piece, {});
    co_await exchange.reply_piece(kJson, std::move(full), false);
  }
}

Task<> send_as_events(Exchange& exchange, std::vector<std::string> records) {
  std::string events;
  for (const std::string& record : records) {
    events.append("data: ").append(record).append("\n\n");
  }
  co_await exchange.reply_piece(kEventsType, std::move(events), false);
}

}  // namespace

Task<> post_key(Request& request) {
  const agent::KeysHandle keys = co_await request.service.keys(request.context);
  const base::Value body = co_await request.json();
  body.allow_only({"tenant", "scopes"});
  const auto named_tenant = body.find("tenant");
  const auto named_scopes = body.find("scopes");
  const std::string tenant = named_tenant ? named_tenant->string() : request.caller().tenant;
  const std::set<Scope> scopes =
      named_scopes ? agent::read_scopes(*named_scopes) : std::set{Scope::kRun, Scope::kSandboxes};

  const agent::NewKey made = co_await keys.create(tenant, scopes);
  base::Json reply = json_of(made.key);
  reply["key"] = made.secret;
  co_await request.reply(reply, 201);
}

Task<> get_keys(Request& request) {
  const agent::KeysHandle keys = co_await request.service.keys(request.context);
  base::Json reply = base::Json::array();
  for (const agent::Key& key : keys.list()) {
    reply.push_back(json_of(key));
  }
  co_await request.reply(reply);
}

Task<> delete_key(Request& request) {
  const agent::KeysHandle keys = co_await request.service.keys(request.context);
  co_await keys.revoke(request.ids.at(0));
  co_await request.reply_no_content();
}

Task<> get_me(Request& request) {
  request.service.locate_wanted_host(request.context);
  const agent::Caller& caller = request.caller();
  return request.reply({{"tenant", caller.tenant},
                        {"key_id", caller.key_id},
                        {"scopes", agent::names_of(caller.scopes)}});
}

Task<> get_audit(Request& request) {
  const agent::AuditHandle audit = request.service.audit(request.context);
  if (request.flag("follow")) {
    const agent::AuditHandle::Records send =
        std::bind_front(send_as_events, std::ref(request.exchange));
    co_await stream_events(request, audit.follow(read_query(request), send));
    co_return;
  }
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
