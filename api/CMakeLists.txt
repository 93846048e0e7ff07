mayfly_library(api
  SOURCES
    cli/arguments.cc cli/audit.cc cli/bench.cc cli/bench_calls.cc cli/bench_fleet.cc cli/bench_made.cc
    cli/bench_network.cc cli/bench_sandboxes.cc cli/bench_statistics.cc
    cli/client.cc cli/copy.cc cli/copy_in.cc
    cli/copy_out.cc cli/doctor.cc cli/draft_file.cc cli/exec.cc cli/hosts.cc cli/ids.cc cli/keys.cc
    cli/last_act.cc cli/local_agent.cc cli/logs.cc cli/network.cc cli/out_folder.cc cli/run.cc
    cli/export_kernel.cc cli/prune.cc
    cli/sandbox_files.cc cli/sandboxes.cc cli/serve.cc cli/status_line.cc cli/table.cc
    cli/templates.cc cli/terminal.cc cli/tls_client.cc cli/uploads.cc
    cli/mcp/bench.cc cli/mcp/host_folder.cc cli/mcp/inspect.cc cli/mcp/link.cc cli/mcp/mirror.cc
    cli/mcp/options.cc cli/mcp/saving.cc cli/mcp/stdio.cc
    http/agent_routes.cc http/audit_routes.cc http/clipped_output.cc http/command_routes.cc
    http/egress_routes.cc http/errors.cc http/events.cc http/exchange.cc http/fields.cc
    http/file_routes.cc http/forward.cc http/frame_source.cc http/host_routes.cc http/routing.cc
    http/json_call.cc http/key_routes.cc http/metrics.cc
    http/port_routes.cc http/query.cc http/request.cc http/routes.cc http/run_reply.cc
    http/run_request.cc http/run_routes.cc http/run_stream.cc http/sandbox_json.cc
    http/sandbox_routes.cc http/server.cc http/snapshot_routes.cc http/template_routes.cc
    http/terminal_route.cc http/websocket.cc
    http/preview/entrances.cc http/preview/heads.cc http/preview/relay.cc
    http/preview/reply_filter.cc
    mcp/client.cc mcp/endpoint.cc mcp/greeting.cc mcp/hosted_server.cc mcp/hub.cc mcp/instance.cc
    mcp/json_text.cc mcp/last_words.cc mcp/launch.cc mcp/links.cc mcp/own_server.cc mcp/pins.cc
    mcp/routes.cc mcp/rpc.cc mcp/session.cc mcp/spec.cc mcp/starting.cc mcp/stream.cc
    mcp/supplier.cc mcp/tool_guard.cc mcp/tool_list.cc mcp/tool_result.cc mcp/workbench.cc
  USES agent)

mayfly_program(mayfly SOURCES cli/flags.cc cli/main.cc USES api CLI11::CLI11)

mayfly_share(api http/openapi.json)
