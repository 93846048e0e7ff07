#include "api/http/routes.h"

#include "api/http/handlers.h"

namespace mayfly::api::http {
namespace {

Route preview_route(Handler handler, bool (*claims)(const Head&)) {
  return {"ANY", "preview", std::move(handler), Key::kNotNeeded, claims};
}

bool names_a_preview(const Head& head) {
  return agent::preview_named(head.field("host")).has_value();
}

const Routes kApiRoutes = {
    preview_route(proxy_by_host, names_a_preview),

    {"POST", "/v1/run", post_run},
    {"POST", "/v1/run/stream", post_run_stream},

    {"POST", "/v1/sandboxes", post_sandbox},
    {"GET", "/v1/sandboxes", get_sandboxes},
    {"GET", "/v1/sandboxes/{id}", get_sandbox},
    {"DELETE", "/v1/sandboxes/{id}", delete_sandbox},
    {"POST", "/v1/sandboxes/{id}/pause", post_pause},
    {"POST", "/v1/sandboxes/{id}/hibernate", post_pause},
    {"POST", "/v1/sandboxes/{id}/resume", post_resume},
    {"POST", "/v1/sandboxes/{id}/wake", post_resume},
    {"GET", "/v1/sandboxes/{id}/lifecycle", get_lifecycle},
    {"PATCH", "/v1/sandboxes/{id}/lifecycle", patch_lifecycle},
    {"GET", "/v1/sandboxes/{id}/logs", get_logs},
    {"GET", "/v1/sandboxes/{id}/metrics", get_sandbox_metrics},
    {"GET", "/v1/sandbox-metrics", get_metrics_of_all},
    {"GET", "/v1/disk", get_disk},

    {"POST", "/v1/sandboxes/{id}/exec", post_exec},
    {"POST", "/v1/sandboxes/{id}/exec/stream", post_exec_stream},
    {"GET", "/v1/sandboxes/{id}/exec/pty", get_terminal},
    {"POST", "/v1/sandboxes/{id}/repl/sessions", post_session},
    {"POST", "/v1/sandboxes/{id}/repl/sessions/{session}/run", post_cell},
    {"DELETE", "/v1/sandboxes/{id}/repl/sessions/{session}", delete_session},

    {"GET", "/v1/sandboxes/{id}/fs", get_file},
    {"PUT", "/v1/sandboxes/{id}/fs", put_file},
    {"DELETE", "/v1/sandboxes/{id}/fs", delete_file},
    {"GET", "/v1/sandboxes/{id}/fs/stat", get_entry},
    {"GET", "/v1/sandboxes/{id}/fs/dir", get_folder},

    {"POST", "/v1/sandboxes/{id}/ports", post_port},
    {"GET", "/v1/sandboxes/{id}/ports", get_ports},
    {"DELETE", "/v1/sandboxes/{id}/ports/{port}", delete_port},
    {"ANY", "/v1/sandboxes/{id}/proxy/{port}/{path}", proxy_by_route},

    {"GET", "/v1/sandboxes/{id}/egress", get_egress},
    {"PUT", "/v1/sandboxes/{id}/egress", put_egress},
    {"POST", "/v1/egress/check", post_egress_check},

    {"POST", "/v1/sandboxes/{id}/snapshots", post_snapshot},
    {"POST", "/v1/sandboxes/{id}/fork", post_fork},
    {"POST", "/v1/sandboxes/{id}/fork-tree", post_fork_tree},
    {"POST", "/v1/sandboxes/{id}/promote", post_promote},
    {"GET", "/v1/snapshots", get_snapshots},
    {"GET", "/v1/snapshots/{id}", get_snapshot},
    {"DELETE", "/v1/snapshots/{id}", delete_snapshot},

    {"GET", "/v1/me", get_me},
    {"POST", "/v1/keys", post_key},
    {"GET", "/v1/keys", get_keys},
    {"DELETE", "/v1/keys/{id}", delete_key},
    {"GET", "/v1/audit", get_audit},
    {"GET", "/v1/audit/verify", get_audit_verify},

    {"GET", "/v1/templates", get_templates},
    {"GET", "/v1/templates/{name}", get_template},
    {"POST", "/v1/templates", post_template},
    {"DELETE", "/v1/templates/{name}", delete_template},
    {"POST", "/v1/builds", post_build},
    {"POST", "/v1/builds/image", post_build_from_image},

    {"GET", "/v1/hosts", get_hosts},
    {"POST", "/v1/hosts/{name}/drain", post_drain},
    {"DELETE", "/v1/hosts/{name}/drain", delete_drain},
    {"POST", "/v1/hosts/{name}/sandboxes", post_move},
    {"POST", "/v1/layers/collect", post_collect},

    {"GET", "/v1/usage", get_usage},
    {"GET", "/metrics", get_metrics},
    {"GET", "/healthz", get_health, Key::kNotNeeded},
    {"HEAD", "/healthz", get_health, Key::kNotNeeded},
    {"GET", "/openapi.json", get_description, Key::kNotNeeded},
};

}  // namespace

Routes routes() { return kApiRoutes; }

Task<> serve_preview_port(agent::SandboxService& service, agent::PreviewName name,
                          agent::Stream stream) {
  const auto visit = [&](Request& request) { return proxy_by_loopback(request, name); };
  const Routes only = {preview_route(visit, [](const Head&) { return true; })};
  co_await serve_connection(service, only, std::move(stream));
}

}  // namespace mayfly::api::http
