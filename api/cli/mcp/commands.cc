#include "api/cli/mcp/commands.h"

#include "base/error.h"

namespace mayfly::api::cli {
namespace {

Command& add_mcp_flags(Command& command, McpOptions& options) {
  command.add(kEnvFlag, options.env, kEnvHelp).network(options.network);
  return command
      .add("--share DIR[:rw]", options.shares,
           "Show a copy of a folder at the same path. With :rw, write changes back")
      .add("--exclude PATTERN", options.exclude, kExcludeHelp)
      .add("--out DIR", options.out, "Save the files and images in tools' results");
}

Command& add_server_flags(Command& command, McpOptions& options) {
  return add_mcp_flags(command, options)
      .add("--isolation LEVEL", options.isolation,
           "lasting (the default), or one VM for each call, session, tenant or server")
      .add("--template NAME", options.template_name, "base (the default) or code-interpreter")
      .add("--setup CMD", options.setup, "Run this once, as root, before the server's first start")
      .add("--setup-allow RULE", options.setup_allow,
           "Let the set-up connect only here, instead of to any public host")
      .add("--put LOCAL[:GUEST]", options.put, "Copy a file or folder in before the set-up")
      .add("--writable DIR", options.writable, "Let the server write in this folder too")
      .add("--tools NAME,...", options.tools, "Hide the other tools")
      .add("--timeout SECONDS", options.timeout_seconds,
           "How long the server may be silent about a request (55)")
      .add("--no-snapshot", options.no_snapshot, "Start the server afresh, instead of forking it")
      .add("--accept-changes", options.accept_changes, "Accept new or changed tools and prompts")
      .add("--refresh", options.refresh, "Do the set-up again, and keep the server's data");
}

McpOptions with_command(McpOptions options, const std::optional<Words>& after_dashes) {
  options.command = after_dashes.value_or(Words());
  if (options.command.empty()) {
    base::fail(base::ErrorKind::kInvalid, "the server's command goes after --");
  }
  return options;
}

}  // namespace

void add_mcp(Command& mayfly) {
  Command& mcp = mayfly.command("mcp", "Give an MCP client run_code, over stdio");
  auto& options = mcp.variable<McpOptions>();
  auto& after_dashes = mcp.after_dashes();
  add_mcp_flags(mcp, options)
      .add("--isolation LEVEL", options.isolation, "One VM for each call (the default), or session")
      .add("--template NAME", options.template_name, kTemplateHelp)
      .examples({"mayfly mcp", "mayfly mcp --isolation session --share ~/data --out ~/results"});
  mcp.action([&](Format) {
    if (after_dashes) {
      base::fail(base::ErrorKind::kInvalid, "to run a server's command, use mayfly mcp wrap");
    }
    return serve_mcp(options);
  });

  Command& wrap =
      mcp.command("wrap", "Run someone else's stdio server in a VM, and stand in for it");
  add_server_flags(wrap, options)
      .add("--data-from SANDBOX", options.data_from,
           "Copy in the data that the server kept under other settings or secrets")
      .examples(
          {"mayfly mcp wrap -- npx -y @modelcontextprotocol/server-memory",
           "mayfly mcp wrap --allow api.example.com --secret KEY@api.example.com -- uvx weather"},
          "The server's command goes after --.");
  wrap.action([&](Format) { return serve_mcp(with_command(options, after_dashes)); });

  Command& inspect =
      mcp.report("inspect", "Print what a server offers, and what it tries to reach");
  add_server_flags(inspect, options)
      .examples({"mayfly mcp inspect -- npx -y some-server"},
                "The server's command goes after --.");
  inspect.action(
      [&](Format format) { return inspect_mcp(with_command(options, after_dashes), format); });
}

}  // namespace mayfly::api::cli
