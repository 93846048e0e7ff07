#include "api/http/routes.h"

#include <array>

#include "api/http/agent_routes.h"
#include "api/http/audit_routes.h"
#include "api/http/command_routes.h"
#include "api/http/egress_routes.h"
#include "api/http/file_routes.h"
#include "api/http/host_routes.h"
#include "api/http/key_routes.h"
#include "api/http/metrics.h"
#include "api/http/port_routes.h"
#include "api/http/preview/entrances.h"
#include "api/http/run_routes.h"
#include "api/http/sandbox_routes.h"
#include "api/http/snapshot_routes.h"
#include "api/http/template_routes.h"
#include "api/http/terminal_route.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

using enum agent::Scope;
using enum Who;

constexpr std::array kRoutes = std::to_array<Route>({
    {"POST", "/v1/run", kRun, post_run},
    {"POST", "/v1/run/stream", kRun, post_run_stream},

    {"POST", "/v1/sandboxes", kSandboxes, post_sandbox},
    {"GET", "/v1/sandboxes", kSandboxes, get_sandboxes},
    {"GET", "/v1/sandboxes/{id}", kSandboxes, get_sandbox},
    {"DELETE", "/v1/sandboxes/{id}", kSandboxes, delete_sandbox},
    {"POST", "/v1/sandboxes/{id}/pause", kSandboxes, post_pause},
    {"POST", "/v1/sandboxes/{id}/hibernate", kSandboxes, post_pause},
    {"POST", "/v1/sandboxes/{id}/resume", kSandboxes, post_resume},
    {"POST", "/v1/sandboxes/{id}/wake", kSandboxes, post_resume},
    {"GET", "/v1/sandboxes/{id}/lifecycle", kSandboxes, get_lifecycle},
    {"PATCH", "/v1/sandboxes/{id}/lifecycle", kSandboxes, patch_lifecycle},
    {"GET", "/v1/sandboxes/{id}/logs", kSandboxes, get_logs},

    {"POST", "/v1/sandboxes/{id}/exec", kSandboxes, post_exec},
    {"POST", "/v1/sandboxes/{id}/exec/stream", kSandboxes, post_exec_stream},
    {"GET", "/v1/sandboxes/{id}/exec/pty", kSandboxes, get_terminal},
    {"POST", "/v1/sandboxes/{id}/repl/sessions", kSandboxes, post_session},
    {"POST", "/v1/sandboxes/{id}/repl/sessions/{session}/run", kSandboxes, post_cell},
    {"DELETE", "/v1/sandboxes/{id}/repl/sessions/{session}", kSandboxes, delete_session},

    {"GET", "/v1/sandboxes/{id}/fs", kSandboxes, get_file},
    {"PUT", "/v1/sandboxes/{id}/fs", kSandboxes, put_file},
    {"DELETE", "/v1/sandboxes/{id}/fs", kSandboxes, delete_file},
    {"GET", "/v1/sandboxes/{id}/fs/stat", kSandboxes, get_entry},
    {"GET", "/v1/sandboxes/{id}/fs/dir", kSandboxes, get_folder},

    {"POST", "/v1/sandboxes/{id}/ports", kSandboxes, post_port},
    {"GET", "/v1/sandboxes/{id}/ports", kSandboxes, get_ports},
    {"DELETE", "/v1/sandboxes/{id}/ports/{port}", kSandboxes, delete_port},
    {"ANY", "/v1/sandboxes/{id}/proxy/{port}/{path}", kSandboxes, preview::enter_by_route},

    {"GET", "/v1/sandboxes/{id}/egress", kSandboxes, get_egress},
    {"PUT", "/v1/sandboxes/{id}/egress", kSandboxes, put_egress},
    {"POST", "/v1/egress/check", kAnyKey, post_egress_check},

    {"POST", "/v1/sandboxes/{id}/snapshots", kSandboxes, post_snapshot},
    {"POST", "/v1/sandboxes/{id}/fork", kSandboxes, post_fork},
    {"POST", "/v1/sandboxes/{id}/fork-tree", kSandboxes, post_fork_tree},
    {"POST", "/v1/sandboxes/{id}/promote", kSandboxes, post_promote},
    {"GET", "/v1/snapshots", kSandboxes, get_snapshots},
    {"GET", "/v1/snapshots/{id}", kSandboxes, get_snapshot},
    {"DELETE", "/v1/snapshots/{id}", kSandboxes, delete_snapshot},

    {"GET", "/v1/me", kAnyKey, get_me},
    {"POST", "/v1/keys", kAdmin, post_key},
    {"GET", "/v1/keys", kAdmin, get_keys},
    {"DELETE", "/v1/keys/{id}", kAdmin, delete_key},
    {"GET", "/v1/audit", kAdmin, get_audit},
    {"GET", "/v1/audit/verify", kOperator, get_audit_verify},

    {"GET", "/v1/templates", kAnyKey, get_templates},
    {"GET", "/v1/templates/{name}", kAnyKey, get_template},
    {"POST", "/v1/templates", kSandboxes, post_template},
    {"DELETE", "/v1/templates/{name}", kSandboxes, delete_template},
    {"POST", "/v1/builds", kSandboxes, post_build},
    {"POST", "/v1/builds/image", kSandboxes, post_build_from_image},

    {"GET", "/v1/hosts", kOperator, get_hosts},
    {"POST", "/v1/hosts/{name}/drain", kOperator, post_drain},
    {"DELETE", "/v1/hosts/{name}/drain", kOperator, delete_drain},
    {"POST", "/v1/hosts/{name}/sandboxes", kOperator, post_move},
    {"POST", "/v1/layers/collect", kOperator, post_collect},

    {"GET", "/v1/usage", kOperator, get_usage},
    {"GET", "/metrics", kOperator, get_metrics},
    {"GET", "/healthz", kAnyone, get_health},
    {"HEAD", "/healthz", kAnyone, get_health},
    {"GET", "/openapi.json", kAnyone, get_description},
});

bool matches(std::string_view pattern, std::string_view path, std::vector<std::string>& ids) {
  ids.clear();
  for (std::size_t brace = 0; (brace = pattern.find('{')) != pattern.npos;) {
    if (pattern == "/{path}") {
      return true;
    }
    if (!path.starts_with(pattern.substr(0, brace))) {
      return false;
    }
    path.remove_prefix(brace);
    const std::string_view id = path.substr(0, path.find('/'));
    ids.push_back(base::fold(id));
    path.remove_prefix(id.size());
    pattern.remove_prefix(pattern.find('}') + 1);
  }
  return path == pattern;
}

}  // namespace

std::span<const Route> api_routes() { return kRoutes; }

const Route* find_route(std::span<const Route> routes, const Head& head,
                        std::vector<std::string>& ids) {
  for (const Route& route : routes) {
    if ((route.method == head.method || route.method == "ANY") &&
        matches(route.path, head.path, ids)) {
      return &route;
    }
  }
  return nullptr;
}

}  // namespace mayfly::api::http
