// Snapshots and forks.

#include <nlohmann/json.hpp>

#include "api/http/handlers.h"
#include "api/wire/sandbox_json.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

Task<> fork(Request& request, bool as_tree) {
  const agent::SandboxHandle parent = co_await request.sandbox();
  const base::Value body = co_await request.json();
  agent::Forks wanted = read_forks(body);
  wanted.as_tree = as_tree;
  const auto children = co_await parent.fork(std::move(wanted));
  base::Json reply;
  for (const agent::SandboxHandle& child : children) {
    reply["children"].push_back(describe(child.info()));
  }
  co_await request.reply(reply, 201);
}

}  // namespace

Task<> post_snapshot(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  co_await request.no_fields();
  const agent::Snapshot snapshot = co_await sandbox.snapshot();
  co_await request.reply(describe(snapshot), 201);
}

Task<> get_snapshots(Request& request) {
  const agent::SnapshotsHandle snapshots = co_await request.service.snapshots(request.context);
  const auto sandbox_id = request.query("sandbox_id").transform(base::fold);
  base::Json list = base::Json::array();
  for (const agent::Snapshot* snapshot : snapshots.list(request.query("tenant"))) {
    if (!sandbox_id || snapshot->sandbox_id == *sandbox_id) {
      list.push_back(describe(*snapshot));
    }
  }
  co_await request.reply(list);
}

Task<> get_snapshot(Request& request) {
  const agent::SnapshotsHandle snapshots = co_await request.service.snapshots(request.context);
  co_await request.reply(describe(snapshots.find(request.ids.at(0))));
}

Task<> delete_snapshot(Request& request) {
  const agent::SnapshotsHandle snapshots = co_await request.service.snapshots(request.context);
  co_await snapshots.remove(request.ids.at(0));
  co_await request.reply_no_content();
}

Task<> post_fork(Request& request) { return fork(request, false); }

Task<> post_fork_tree(Request& request) { return fork(request, true); }

Task<> post_promote(Request& request) {
  const agent::SandboxHandle winner = co_await request.sandbox();
  const base::Value body = co_await request.json();
  body.allow_only({"cleanup_siblings", "tree_id"});
  const std::string tree = winner.tree_id();
  if (const auto named = body.find("tree_id"); named && base::fold(named->string()) != tree) {
    named->reject("is not the tree that this sandbox is in");
  }
  agent::Promotion promotion;
  if (read_flag(body, "cleanup_siblings", false)) {
    promotion = co_await request.service.remove_siblings(winner, request.context);
  }
  const base::Json reply = {{"winner", winner.id()},
                            {"tree_id", tree},
                            {"deleted", promotion.deleted},
                            {"failures", promotion.failures}};
  co_await request.reply(reply);
}

}  // namespace mayfly::api::http
