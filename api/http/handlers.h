// The handlers of the HTTP API's routes. Each reads its request, calls SandboxService and replies.
#pragma once

#include "api/server/request.h"

namespace mayfly::api::http {

// run_routes.cc
Task<> post_run(Request& request);
Task<> post_run_stream(Request& request);

// sandbox_routes.cc
Task<> post_sandbox(Request& request);
Task<> get_sandboxes(Request& request);
Task<> get_sandbox(Request& request);
Task<> delete_sandbox(Request& request);
Task<> post_pause(Request& request);
Task<> post_resume(Request& request);
Task<> get_lifecycle(Request& request);
Task<> patch_lifecycle(Request& request);
Task<> get_logs(Request& request);
Task<> get_egress(Request& request);
Task<> put_egress(Request& request);
Task<> post_egress_check(Request& request);

// usage_routes.cc
Task<> get_sandbox_metrics(Request& request);
Task<> get_metrics_of_all(Request& request);
Task<> get_disk(Request& request);

// command_routes.cc
Task<> post_exec(Request& request);
Task<> post_exec_stream(Request& request);
Task<> post_session(Request& request);
Task<> post_cell(Request& request);
Task<> delete_session(Request& request);

// terminal_route.cc
Task<> get_terminal(Request& request);

// file_routes.cc
Task<> get_file(Request& request);
Task<> put_file(Request& request);
Task<> delete_file(Request& request);
Task<> get_entry(Request& request);
Task<> get_folder(Request& request);

// preview_routes.cc
Task<> post_port(Request& request);
Task<> get_ports(Request& request);
Task<> delete_port(Request& request);
/// .../proxy/{port}/..., with a key.
Task<> proxy_by_route(Request& request);
/// On the API's listener, with the preview's name as its Host.
Task<> proxy_by_host(Request& request);
/// On the preview's own loopback port.
Task<> proxy_by_loopback(Request& request, agent::PreviewName name);

// snapshot_routes.cc
Task<> post_snapshot(Request& request);
Task<> get_snapshots(Request& request);
Task<> get_snapshot(Request& request);
Task<> delete_snapshot(Request& request);
Task<> post_fork(Request& request);
Task<> post_fork_tree(Request& request);
Task<> post_promote(Request& request);

// admin_routes.cc
Task<> post_key(Request& request);
Task<> get_keys(Request& request);
Task<> delete_key(Request& request);
Task<> get_me(Request& request);
Task<> get_audit(Request& request);
Task<> get_audit_verify(Request& request);

// template_routes.cc
Task<> get_templates(Request& request);
Task<> get_template(Request& request);
Task<> post_template(Request& request);
Task<> delete_template(Request& request);

Task<> post_build(Request& request);
/// The body is the frames kRequest kData* kGo. Each kData starts with its offset in the disk.
Task<> post_build_from_image(Request& request);

// host_routes.cc
Task<> get_hosts(Request& request);
Task<> post_drain(Request& request);
Task<> delete_drain(Request& request);
Task<> post_move(Request& request);
Task<> post_collect(Request& request);

// agent_routes.cc
Task<> get_health(Request& request);
Task<> get_description(Request& request);
Task<> get_usage(Request& request);
Task<> get_metrics(Request& request);

}  // namespace mayfly::api::http
