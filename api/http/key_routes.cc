// /v1/keys and /v1/me.

#include <nlohmann/json.hpp>

#include "api/http/handlers.h"

namespace mayfly::api::http {
namespace {

using agent::Scope;

base::Json json_of(const agent::Key& key) {
  return {{"id", key.id},
          {"tenant", key.tenant},
          {"scopes", agent::names_of(key.scopes)},
          {"created_at", key.created_at}};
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
  const base::Json reply = {{"tenant", request.caller().tenant},
                            {"key_id", request.caller().key_id},
                            {"scopes", agent::names_of(request.caller().scopes)}};
  co_await request.reply(reply);
}

}  // namespace mayfly::api::http
