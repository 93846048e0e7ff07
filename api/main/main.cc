// The `mayfly` command's flags.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "agent/config/settings.h"
#include "agent/emulated/machine.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/status_line.h"
#include "api/main/flags.h"
#include "base/error.h"
#include "base/version.h"

namespace mayfly::api::cli {
namespace {

constexpr const char* kIdHelp = "A sandbox's id, or the start of it";
constexpr const char* kIdsHelp = "Their ids, or the start of each";
constexpr const char* kTtlHelp = "Delete it after this long without use, such as 90, 10m or 2h";
constexpr const char* kListedTenantHelp = "This tenant's, or with '*' all, for the admin key";
constexpr const char* kAllowHelp =
    "Let it connect to a name, *.NAME, address or range, at :PORT (80 and 443)";
constexpr const char* kSecretHelp =
    "Put your variable NAME into requests to HOST. The code sees a placeholder";
constexpr const char* kEnvHelp = "Set a variable. Without =VALUE, it has the value of yours";
constexpr const char* kExcludeHelp = "Leave these out of the folders that go in, such as .env";
constexpr unsigned kMaxChildren = 64;

/// What was typed. Only one command runs, so they share it.
struct Typed {
  Format format;
  std::string id;
  std::vector<std::string> ids;
  bool has_dashes = false;
  std::vector<std::string> after_dashes;
  /// For Docker's flags that make no difference here.
  bool ignored = false;

  RunOptions run;
  CreateOptions create;
  ListOptions list;
  ExecOptions exec;
  ForkOptions fork;
  PolicyOptions policy;
  PreviewOptions preview;
  McpOptions mcp;
  AuditOptions audit;
  TemplateOptions build;
  ServeOptions serve;
  BenchOptions bench;
  std::optional<std::string> sandbox;
  std::string from;
  std::string to;
  bool follow = false;
  bool undo = false;
  bool with_fleet = false;
  std::optional<std::string> tenant;
  std::optional<std::string> host;
  std::vector<std::string> scopes;
  std::map<std::string, std::optional<std::string>> settings;
  std::map<std::string, std::vector<std::string>> list_settings;
  std::optional<std::string> state_dir;
} typed;

Command& add_report(Command& parent, const std::string& names, const std::string& help,
                    Command::Action action) {
  return parent.command(names, help, std::move(action))
      .flag("--json", typed.format.json, "Print JSON");
}

Command& add_list(Command& parent, const std::string& names, const std::string& help,
                  Command::Action action) {
  return add_report(parent, names, help, std::move(action))
      .flag("-q,--quiet", typed.format.quiet, "Print only ids, in full");
}

Command& add_for_each(Command& parent, const std::string& names, const std::string& help,
                      const Collection& collection, std::optional<std::string_view> action = {}) {
  const auto act = [=] {
    return act_on_each(collection, typed.ids, action, typed.host.value_or(""), typed.format);
  };
  return add_report(parent, names, help, act).arguments("ID", typed.ids, kIdsHelp);
}

void add_run(Command& mayfly) {
  RunOptions& options = typed.run;
  const auto act = [] {
    typed.run.args = typed.after_dashes;
    return run(typed.run);
  };
  mayfly.command("run", "Run code in a VM of its own", act)
      .text("FILE", options.file, "The script, or - to read it from stdin")
      .text("-c CODE", options.code, "The code itself")
      .text("--lang NAME", options.language, "python, shell or node (by the file's ending)")
      .text("--template NAME", options.template_name,
            "code-interpreter (the default), base or your own")
      .text("--from-snapshot ID", options.from_snapshot, "Start from a snapshot instead")
      .number("--timeout SECONDS", options.timeout_seconds, "Time limit (25)")
      .repeated("-e,--env NAME[=VALUE]", options.env, kEnvHelp)
      .repeated("--put LOCAL[:GUEST]", options.put,
                "Copy a file or folder in, by default to /workspace")
      .repeated("--exclude PATTERN", options.exclude, kExcludeHelp)
      .text("--out DIR", options.out, "Save plots, and the files left in /workspace")
      .repeated("--allow RULE", options.network.allow, kAllowHelp)
      .repeated("--secret NAME@HOST", options.network.secrets, kSecretHelp)
      .flag("--json", options.json, "Print the reply of POST /v1/run")
      .examples({"mayfly run -c 'print(6 * 7)'",
                 "mayfly run report.py --put sales.csv --out results -- --year 2026",
                 "mayfly run sync.py --allow api.example.com --secret API_TOKEN@api.example.com",
                 "echo hello | mayfly run --lang shell -c 'tr a-z A-Z'"},
                "Exits with the code's status, 124 on timeout, or 125 if mayfly itself failed.");
}

void add_create_and_list(Command& mayfly) {
  CreateOptions& options = typed.create;
  add_report(mayfly, "create", "Start a sandbox, and print its id",
             [] { return create(typed.create, typed.format); })
      .text("TEMPLATE,--template NAME", options.template_name,
            "code-interpreter (the default), base or your own")
      .text("--from-snapshot ID", options.from_snapshot, "Start from a snapshot instead")
      .text("--ttl TIME", options.ttl, kTtlHelp)
      .text("--max-lifetime TIME", options.max_lifetime, "Delete it after this long in any case")
      .flag("--persistent", options.persistent, "Neither pause nor delete it unless asked")
      .repeated("-l,--label,--metadata NAME=VALUE", options.labels, "Set a label")
      .repeated("-e,--env NAME[=VALUE]", options.env, kEnvHelp)
      .repeated("--writable DIR", options.writable,
                "Run as an ordinary user, who can write only in such folders")
      .repeated("--allow RULE", options.network.allow, kAllowHelp)
      .repeated("--secret NAME@HOST", options.network.secrets, kSecretHelp)
      .count("--memory-mb N", options.memory_mb, UINT32_MAX, "RAM, in MiB (the template's)")
      .examples(
          {"id=$(mayfly create base --ttl 1h --label user=17)",
           "mayfly create --allow '*.example.org' --secret GIT_TOKEN@git.example.org",
           "mayfly create --from-snapshot snap-91c2 --writable /workspace"},
          "Without --ttl, an idle sandbox is paused, and kept for 7 days after its last use.");

  add_list(mayfly, "ls,ps", "List sandboxes",
           [] { return list_sandboxes(typed.list, typed.format); })
      .text("--tenant NAME", typed.list.tenant, kListedTenantHelp)
      .text("--status STATUS", typed.list.status, "Only running, paused or failed ones")
      .repeated("-l,--label,--metadata NAME=VALUE", typed.list.labels, "Only those with this label")
      .repeated("-f,--filter FILTER", typed.list.filters, "status=STATUS or label=NAME=VALUE")
      .flag("-a,--all", typed.ignored, "")
      .examples({"mayfly ls --status paused", "mayfly kill $(mayfly ls -q --label user=17)"});
}

void add_exec_and_shell(Command& mayfly) {
  ExecOptions& options = typed.exec;
  const auto act = [] {
    std::vector<std::string>& words = typed.exec.words;
    // After the command's name, the dashes are the command's own.
    if (typed.has_dashes && !words.empty()) {
      words.emplace_back("--");
    }
    std::ranges::copy(typed.after_dashes, std::back_inserter(words));
    return exec(typed.id, typed.exec, typed.format);
  };
  Command& exec_command =
      add_report(mayfly, "exec", "Run a command in a sandbox", act)
          .rest("COMMAND [ARG...]", options.words)
          .text("-c LINE", options.line, "A line for bash, instead of a command")
          .flag("-i,--interactive", options.interactive, "Pass stdin on")
          .flag("-t,--tty", options.tty, "Give it a terminal")
          .number("--timeout SECONDS", options.timeout_seconds, "Time limit (none)")
          .examples({"mayfly exec 3f9a ls -l /tmp", "mayfly exec 3f9a -c 'du -s * | sort -n'",
                     "mayfly exec -it 3f9a python3", "tar c src | mayfly exec -i 3f9a tar x"},
                    "Exits with the command's status, 124 on timeout, or 125 if mayfly itself "
                    "failed.");
  Command& shell_command =
      mayfly
          .command("shell", "Open a shell in a sandbox", [] { return shell(typed.id, typed.exec); })
          .examples({"mayfly shell 3f9a", "mayfly shell $(mayfly create base)"});
  for (Command* command : {&exec_command, &shell_command}) {
    command->argument("ID", typed.id, kIdHelp)
        .repeated("-e,--env NAME[=VALUE]", options.env, kEnvHelp)
        .text("-w,--workdir DIR", options.folder, "Start in this folder (/workspace)");
  }
}

void add_copy_and_logs(Command& mayfly) {
  mayfly
      .command("cp", "Copy a file or folder into or out of a sandbox",
               [] { return copy(typed.from, typed.to); })
      .argument("FROM", typed.from, "A local path, ID:PATH, or - for stdin")
      .argument("TO", typed.to, "ID:PATH, a local path, or - for stdout")
      .examples({"mayfly cp sales.csv 3f9a:", "mayfly cp src/. 3f9a:/srv/app",
                 "mayfly cp 3f9a:results .", "mayfly cp 3f9a:/tmp/table.csv - | head"},
                "PATH is absolute, or relative to /workspace. FOLDER/. is only what it holds.");
  mayfly
      .command("logs", "Print a sandbox's console", [] { return show_log(typed.id, typed.follow); })
      .argument("ID", typed.id, kIdHelp)
      .flag("-f,--follow", typed.follow, "Go on until its VM ends")
      .examples({"mayfly logs -f 3f9a"});
}

void add_egress_and_preview(Command& mayfly) {
  PolicyOptions& options = typed.policy;
  add_report(mayfly, "egress", "Show or change where a sandbox may connect",
             [] { return show_or_set_policy(typed.id, typed.policy, typed.format); })
      .argument("ID", typed.id, kIdHelp)
      .repeated("--allow RULE", options.allow, kAllowHelp)
      .repeated("--block RULE", options.block, "Refuse this, whatever is allowed")
      .text("--default ACTION", options.by_default, "deny or allow public hosts that no rule names")
      .flag("--reset", options.reset, "Start from a policy that allows nothing")
      .examples({"mayfly egress 3f9a", "mayfly egress 3f9a --allow db.example.com:5432",
                 "mayfly egress 3f9a --reset --allow '*.example.org' --block bad.example.org"},
                "Rules are added to those that it has. Connections that are now forbidden end.");
  add_report(mayfly, "preview", "Open a sandbox's port, and print its URL",
             [] { return preview(typed.id, typed.preview, typed.format); })
      .argument("ID", typed.id, kIdHelp)
      .count("PORT", typed.preview.port, UINT16_MAX, "Where a server in the sandbox listens")
      .flag("--close", typed.preview.close, "Close it instead")
      .examples({"curl $(mayfly preview 3f9a 8000)", "mayfly preview 3f9a 8000 --close"},
                "The URL needs no key.");
}

void add_lifecycle(Command& mayfly) {
  add_for_each(mayfly, "kill,rm", "End sandboxes, and delete them", kSandboxes)
      .flag("-f,--force", typed.ignored, "")
      .examples({"mayfly kill 3f9a 77b0", "mayfly kill $(mayfly ls -q)"});
  add_for_each(mayfly, "pause", "Save sandboxes to files, and free their RAM", kSandboxes, "pause")
      .examples({"mayfly pause 3f9a 77b0"}, "Any use resumes a sandbox.");
  add_for_each(mayfly, "resume,unpause", "Start paused or failed sandboxes again", kSandboxes,
               "resume")
      .text("--host NAME", typed.host,
            "In a fleet, move them there. A dead host's sandboxes need it")
      .examples({"mayfly resume $(mayfly ls -q --status paused)"},
                "A failed sandbox goes back to its last save.");
}

void add_snapshot_and_fork(Command& mayfly) {
  const auto take = [] {
    if (!typed.sandbox) {
      base::fail(base::ErrorKind::kInvalid, "snapshot takes a sandbox's id, ls or rm");
    }
    return take_snapshot(*typed.sandbox, typed.format);
  };
  Command& snapshot =
      add_report(mayfly, "snapshot", "Save a sandbox's memory and disk, and print the id", take)
          .text("ID", typed.sandbox, kIdHelp)
          .examples({"snap=$(mayfly snapshot 3f9a)", "mayfly run --from-snapshot $snap job.py"});
  add_list(snapshot, "ls", "List snapshots",
           [] { return list_snapshots(typed.sandbox, typed.tenant, typed.format); })
      .text("--tenant NAME", typed.tenant, kListedTenantHelp)
      .text("--sandbox ID", typed.sandbox, "Only those of this sandbox")
      .examples({"mayfly snapshot ls --sandbox 3f9a"});
  add_for_each(snapshot, "rm", "Delete snapshots", kSnapshots)
      .examples({"mayfly snapshot rm snap-91c2"});

  add_report(mayfly, "fork", "Start copies of a sandbox or snapshot, and print their ids",
             [] { return fork(typed.id, typed.fork, typed.format); })
      .argument("ID", typed.id, "A sandbox's or a snapshot's id, or the start of it")
      .count("-n,--count N", typed.fork.count, kMaxChildren, "How many: all or none (1)")
      .text("--ttl TIME", typed.fork.ttl, kTtlHelp)
      .repeated("-l,--label,--metadata NAME=VALUE", typed.fork.labels, "Set a label")
      .examples({"mayfly fork 3f9a --count 8", "mayfly fork snap-91c2 --ttl 2m"});
}

Command& add_mcp_flags(Command& command, McpOptions& options) {
  return command.repeated("-e,--env NAME[=VALUE]", options.env, kEnvHelp)
      .repeated("--allow RULE", options.network.allow, kAllowHelp)
      .repeated("--secret NAME@HOST", options.network.secrets, kSecretHelp)
      .repeated("--share DIR[:rw]", options.shares,
                "Show a copy of a folder at the same path. With :rw, write changes back")
      .repeated("--exclude PATTERN", options.exclude, kExcludeHelp)
      .text("--out DIR", options.out, "Save the files and images in tools' results");
}

Command& add_server_flags(Command& command, McpOptions& options) {
  return add_mcp_flags(command, options)
      .text("--isolation LEVEL", options.isolation,
            "lasting (the default), or one VM for each call, session, tenant or server")
      .text("--template NAME", options.template_name, "base (the default) or code-interpreter")
      .text("--setup CMD", options.setup, "Run this once, as root, before the server's first start")
      .repeated("--setup-allow RULE", options.setup_allow,
                "Let the set-up connect only here, instead of to any public host")
      .repeated("--put LOCAL[:GUEST]", options.put, "Copy a file or folder in before the set-up")
      .repeated("--writable DIR", options.writable, "Let the server write in this folder too")
      .repeated("--tools NAME,...", options.tools, "Hide the other tools")
      .number("--timeout SECONDS", options.timeout_seconds,
              "How long the server may be silent about a request (55)")
      .flag("--no-snapshot", options.no_snapshot, "Start the server afresh, instead of forking it")
      .flag("--accept-changes", options.accept_changes, "Accept new or changed tools and prompts")
      .flag("--refresh", options.refresh, "Do the set-up again, and keep the server's data");
}

const McpOptions& with_command(McpOptions& options) {
  options.command = typed.after_dashes;
  if (options.command.empty()) {
    base::fail(base::ErrorKind::kInvalid, "the server's command goes after --");
  }
  return options;
}

void add_mcp(Command& mayfly) {
  const auto serve_own = [] {
    if (typed.has_dashes) {
      base::fail(base::ErrorKind::kInvalid, "to run a server's command, use mayfly mcp wrap");
    }
    return serve_mcp(typed.mcp);
  };
  Command& mcp = mayfly.command("mcp", "Give an MCP client run_code, over stdio", serve_own);
  add_mcp_flags(mcp, typed.mcp)
      .text("--isolation LEVEL", typed.mcp.isolation,
            "One VM for each call (the default), or session")
      .text("--template NAME", typed.mcp.template_name,
            "code-interpreter (the default), base or your own")
      .examples({"mayfly mcp", "mayfly mcp --isolation session --share ~/data --out ~/results"});
  add_server_flags(
      mcp.command("wrap", "Run someone else's stdio server in a VM, and stand in for it",
                  [] { return serve_mcp(with_command(typed.mcp)); }),
      typed.mcp)
      .text("--data-from SANDBOX", typed.mcp.data_from,
            "Copy in the data that the server kept under other settings or secrets")
      .examples(
          {"mayfly mcp wrap -- npx -y @modelcontextprotocol/server-memory",
           "mayfly mcp wrap --allow api.example.com --secret KEY@api.example.com -- uvx weather"},
          "The server's command goes after --.");
  add_server_flags(
      add_report(mcp, "inspect", "Print what a server offers, and what it tries to reach",
                 [] { return inspect_mcp(with_command(typed.mcp), typed.format); }),
      typed.mcp)
      .examples({"mayfly mcp inspect -- npx -y some-server"},
                "The server's command goes after --.");
}

void add_keys_and_audit(Command& mayfly) {
  Command& key = mayfly.command("key", "Make, list and revoke tenants' keys")
                     .examples({"mayfly key create --tenant acme", "mayfly key ls"});
  add_report(key, "create", "Make a key, and print it",
             [] { return create_key(typed.tenant, typed.scopes, typed.format); })
      .text("--tenant NAME", typed.tenant, "Whose it is (your own tenant)")
      .repeated("--scope,--scopes NAME,...", typed.scopes,
                "run, sandboxes, egress or admin (run,sandboxes)")
      .examples({"key=$(mayfly key create --tenant acme --scope run)"});
  add_list(key, "ls", "List keys", [] {
    return list_keys(typed.format);
  }).examples({"mayfly key ls --json"});
  add_for_each(key, "revoke,rm", "Revoke keys", kKeys).examples({"mayfly key revoke key-5d1e"});

  Command& audit =
      add_report(mayfly, "audit", "Print the audit log",
                 [] { return show_audit(typed.audit, typed.format); })
          .text("--sandbox ID", typed.audit.sandbox, "Only this sandbox's records")
          .text("--tenant NAME", typed.audit.tenant, "Whose records (your own tenant's)")
          .examples({"mayfly audit --sandbox 3f9a", "mayfly audit --tenant acme --json"});
  add_report(audit, "verify", "Check that the log is as it was written",
             [] { return verify_audit(typed.format); })
      .examples({"mayfly audit verify"},
                "Exits with 1 on a fault. Without MAYFLY_API it reads the state folder itself.");
}

void add_templates(Command& mayfly) {
  TemplateOptions& options = typed.build;
  Command& templates = mayfly.command("template", "Build, list and delete templates")
                           .examples({"mayfly template build tools --from base --put tools/"});
  add_report(templates, "build", "Make a template from a container image or another template",
             [] { return build_template(typed.id, typed.build, typed.format); })
      .argument("NAME", typed.id, "It replaces any template of this name")
      .text("--image REF", options.image, "An image's name, oci:DIR or docker-archive:FILE")
      .text("--from TEMPLATE", options.from, "Start from this template instead")
      .repeated("--put LOCAL[:GUEST]", options.put, "Copy a file or folder in, before the steps")
      .repeated("--run LINE", options.steps, "A step for the shell, which runs as root in a VM")
      .repeated("--allow RULE", options.network.allow, kAllowHelp)
      .repeated("--secret NAME@HOST", options.network.secrets, kSecretHelp)
      .count("--cpus N", options.cpus, UINT16_MAX, "Processors (1)")
      .text("--memory SIZE", options.memory, "RAM, such as 2G (1G, or that of --from)")
      .text("--disk SIZE", options.disk, "The disk of an --image (2G more than it holds)")
      .examples({"mayfly template build go --image golang:1.25 --memory 2G",
                 "mayfly template build app --from base --put app --run 'make -C app'"},
                "--allow and --secret hold only for the steps.");
  add_list(templates, "ls,list", "List templates",
           [] { return list_templates(typed.tenant, typed.format); })
      .text("--tenant NAME", typed.tenant, kListedTenantHelp)
      .examples({"mayfly template ls"});
  templates
      .command("rm,delete", "Delete templates",
               [] { return remove_templates(typed.ids, typed.tenant); })
      .text("--tenant NAME", typed.tenant, "Whose they are, for the admin key")
      .arguments("NAME", typed.ids, "Sandboxes and snapshots that came from it go on")
      .examples({"mayfly template rm go app"});
}

void add_hosts(Command& mayfly) {
  add_report(mayfly, "hosts", "List the hosts of a fleet", [] {
    return list_hosts(typed.format);
  }).examples({"mayfly hosts"});
  add_report(mayfly, "drain", "Move a host's persistent sandboxes to the others",
             [] { return drain(typed.id, typed.undo, typed.format); })
      .argument("HOST", typed.id, "Its name")
      .flag("--undo", typed.undo, "Let it take sandboxes again")
      .examples({"mayfly drain node-2", "mayfly drain node-2 --undo"},
                "The host takes no new sandbox until --undo, or until its agent restarts.");
}

void add_agent(Command& mayfly) {
  const auto act = [] {
    for (const auto& [key, value] : typed.settings) {
      if (value) {
        typed.serve.flags[key] = *value;
      }
    }
    for (const auto& [key, items] : typed.list_settings) {
      for (const std::string& item : items) {
        std::string& lines = typed.serve.flags[key];
        lines += lines.empty() ? item : "\n" + item;
      }
    }
    return serve(typed.serve);
  };
  Command& serve_command =
      mayfly.command("serve", "Run the agent in the foreground", act)
          .text("--config FILE", typed.serve.config_file,
                "TOML file with the flags below as keys (~/.config/mayfly/config.toml)")
          .flag(kBackgroundFlag, typed.serve.background, "")
          .examples({"mayfly serve --listen 0.0.0.0:7070 --tls-certificate a.pem --tls-key a.key",
                     "mayfly serve --allow '*.example.org' --add-host db.test=127.0.0.1"},
                    "The key is MAYFLY_API_KEY, or else admin.key in the state folder.");
  for (const agent::Setting& setting : agent::all_settings()) {
    const auto [key, help, is_list] =
        std::tuple(setting.key, setting.help_text(), setting.parser.is_list);
    const std::string spec = fmt::format("--{} VALUE", key);
    is_list ? serve_command.repeated(spec, typed.list_settings[key], help)
            : serve_command.text(spec, typed.settings[key], help);
  }
  mayfly
      .command("stop", "Stop the agent on this machine, which pauses its sandboxes",
               [] { return stop(typed.state_dir); })
      .text("--state-dir DIR", typed.state_dir, "The agent's state folder")
      .examples({"mayfly stop"}, "To end one sandbox, use mayfly kill.");
  add_report(mayfly, "doctor", "Check this machine", [] {
    return doctor(typed.format.json);
  }).examples({"mayfly doctor"});
  add_report(mayfly, "prune", "Remove what the cache no longer needs",
             [] { return prune(typed.with_fleet, typed.format); })
      .flag("--fleet", typed.with_fleet, "Also the files in S3 that no record names")
      .examples({"mayfly prune"}, "It is safe while agents run. Sandboxes and snapshots stay.");
  mayfly.command("export-kernel", "", [] { return export_kernel(typed.to); })
      .argument("DIR", typed.to, "Where it goes");
  mayfly
      .command("bench", "Time calls, sandboxes, the gateway and an MCP server",
               [] {
                 typed.bench.server.command = typed.after_dashes;
                 return bench(typed.bench);
               })
      .count("--runs N", typed.bench.runs, 10000, "Rounds (30)")
      .text("--only PART", typed.bench.only,
            "calls, sandboxes, network, mcp or fleet. With --firecracker, any of "
            "tiny,calls,rate,memory,fork,boot,io")
      .text("--firecracker PATH", typed.bench.firecracker, "Compare with this Firecracker instead")
      .text("--template NAME", typed.bench.template_name, "The comparison's guest (base)")
      .count("--seconds N", typed.bench.seconds, 3600, "How long its calls are sustained (60)")
      .count("--sandboxes N", typed.bench.sandboxes, 1000, "How many it runs at once (100)")
      .repeated("--setup-allow RULE", typed.bench.server.setup_allow, "As for mayfly mcp wrap")
      .flag("--json", typed.bench.json, "Print JSON")
      .examples({"mayfly bench --only sandboxes --runs 100",
                 "mayfly bench --firecracker ./firecracker --only tiny,calls --json",
                 "mayfly bench --only mcp -- npx -y @modelcontextprotocol/server-memory"});
  mayfly.command(agent::emulated::kInsideCommand, "", []() -> int { serve_in_emulated_host(); });
}

int dispatch(std::span<char*> argv) {
  Command mayfly("mayfly", "One throwaway microVM for every tool call",
                 "mayfly " + std::string(base::version()));
  for (const auto add : {add_run, add_create_and_list, add_exec_and_shell, add_copy_and_logs,
                         add_egress_and_preview, add_lifecycle, add_snapshot_and_fork,
                         add_templates, add_mcp, add_keys_and_audit, add_hosts, add_agent}) {
    add(mayfly);
  }

  const std::string_view name = argv.size() > 1 ? argv[1] : "";
  if (name == "complete-words") {
    mayfly.complete(argv.subspan(2));
    return 0;
  }
  const auto dashes = name == "run" || name == "exec" || name == "mcp" || name == "bench"
                          ? std::ranges::find(argv, std::string_view("--"))
                          : argv.end();
  typed.has_dashes = dashes != argv.end();
  typed.after_dashes.assign(typed.has_dashes ? dashes + 1 : dashes, argv.end());
  return mayfly.run({argv.begin(), dashes});
}

/// If one of them is closed, the first file that we open would be taken for it.
void fill_standard_descriptors() {
  int fd = 0;
  while ((fd = ::open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO) {
  }
  ::close(fd);
}

}  // namespace
}  // namespace mayfly::api::cli

int main(int argc, char** argv) {
  namespace cli = mayfly::api::cli;
  cli::fill_standard_descriptors();
  try {
    return cli::dispatch(std::span(argv, argc));
  } catch (const std::exception& error) {
    cli::show_message(error.what());
    return cli::kOwnFailure;
  }
}
