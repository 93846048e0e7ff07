// Snapshots and forks.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

Task<> post_snapshot(Request& request);
Task<> get_snapshots(Request& request);
Task<> get_snapshot(Request& request);
Task<> delete_snapshot(Request& request);
Task<> post_fork(Request& request);
Task<> post_fork_tree(Request& request);
Task<> post_promote(Request& request);

}  // namespace mayfly::api::http
