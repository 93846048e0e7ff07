#include "api/http/snapshot_routes.h"

#include <nlohmann/json.hpp>

#include "api/wire/sandbox_json.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

Task<> fork(Request& request, bool as_tree) {
  const agent::SandboxRef parent = request.sandbox();
  const base::Value body = co_await request.json();
  agent::Forks wanted = read_forks(body);
  wanted.as_tree = as_tree;
  const auto children =
      co_await request.agent.sandboxes().fork(request.caller, *parent, std::move(wanted));
  base::Json reply;
  for (const agent::SandboxRef& child : children) {
    reply["children"].push_back(describe(*child));
  }
  co_await request.reply(reply, 201);
}

std::string tree_of(const agent::Sandbox& sandbox) {
  const auto label = sandbox.record().metadata.find(agent::kTreeLabel);
  return label == sandbox.record().metadata.end() ? "" : label->second;
}

}  // namespace

Task<> post_snapshot(Request& request) {
  const agent::SandboxRef sandbox = request.sandbox();
  co_await request.no_fields();
  const agent::Snapshot snapshot =
      co_await request.agent.snapshots().take(request.caller, *sandbox);
  co_await request.reply(describe(snapshot), 201);
}

Task<> get_snapshots(Request& request) {
  const auto sandbox_id = request.query("sandbox_id").transform(base::fold);
  const auto tenant = request.listed_tenant();
  base::Json list = base::Json::array();
  for (const agent::Snapshot* snapshot : request.agent.snapshots().list(request.caller, tenant)) {
    if (!sandbox_id || snapshot->sandbox_id == *sandbox_id) {
      list.push_back(describe(*snapshot));
    }
  }
  return request.reply(list);
}

Task<> get_snapshot(Request& request) {
  return request.reply(describe(request.snapshot(request.ids.at(0))));
}

Task<> delete_snapshot(Request& request) {
  const std::string id = request.snapshot(request.ids.at(0)).id;
  co_await request.agent.snapshots().remove(request.caller, id);
  co_await request.reply_no_content();
}

Task<> post_fork(Request& request) { return fork(request, false); }

Task<> post_fork_tree(Request& request) { return fork(request, true); }

Task<> post_promote(Request& request) {
  const agent::SandboxRef winner = request.sandbox();
  const base::Value body = co_await request.json();
  body.allow_only({"cleanup_siblings", "tree_id"});
  const std::string tree = tree_of(*winner);
  if (tree.empty()) {
    base::fail(base::ErrorKind::kConflict, "the sandbox is not a child of a fork-tree");
  }
  if (const auto named = body.find("tree_id"); named && base::fold(named->string()) != tree) {
    named->reject("is not the tree that this sandbox is in");
  }
  const auto cleanup = body.find("cleanup_siblings");
  const bool cleans_up = cleanup && cleanup->boolean();

  base::Json reply = {{"winner", winner->record().id},
                      {"tree_id", tree},
                      {"deleted", base::Json::array()},
                      {"failures", base::Json::object()}};
  const auto all = request.agent.sandboxes().list(request.caller);
  for (const agent::SandboxRef& sibling : all) {
    if (cleans_up && sibling != winner && tree_of(*sibling) == tree) {
      try {
        co_await sibling->remove(request.caller, "a sibling was promoted");
        reply["deleted"].push_back(sibling->record().id);
      } catch (const base::Error& error) {
        reply["failures"][sibling->record().id] = error.what();
      }
    }
  }
  co_await request.reply(reply);
}

}  // namespace mayfly::api::http
