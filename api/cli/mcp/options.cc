#include "api/cli/mcp/options.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <set>

#include <nlohmann/json.hpp>

#include "agent/net/digest.h"
#include "agent/sandbox/fields.h"
#include "api/cli/arguments.h"
#include "api/cli/client.h"
#include "api/cli/network.h"
#include "base/error.h"
#include "base/text.h"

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

using base::ErrorKind;

hosting::Share read_share(std::string_view text) {
  text = base::trim(text);
  const std::string ending =
      base::fold(text.substr(text.size() - std::min<std::size_t>(text.size(), 3)));
  if (ending == ":rw" || ending == ":ro") {
    text.remove_suffix(ending.size());
  }
  // No shell stands between a client's config and us.
  std::error_code error;
  const agent::Path path =
      (absolute(agent::expand_home(text), error) / "").lexically_normal().parent_path();
  if (!is_directory(path, error) || !agent::is_utf8(path.string())) {
    base::fail(ErrorKind::kInvalid, "cannot share {}: it is not a folder with a name in UTF-8",
               base::printable(text));
  }
  return {path, ending == ":rw"};
}

std::vector<hosting::Share> read_shares(const std::vector<std::string>& texts) {
  std::vector<hosting::Share> shares;
  for (const std::string& text : texts) {
    const hosting::Share share = read_share(text);
    for (const hosting::Share& other : shares) {
      if ((share.path + "/").starts_with(other.path + "/") ||
          other.path.starts_with(share.path + "/")) {
        base::fail(ErrorKind::kInvalid, "cannot share both {} and {}: one holds the other",
                   base::printable(other.path), base::printable(share.path));
      }
    }
    shares.push_back(share);
  }
  return shares;
}

std::string digest_of(std::vector<Upload> uploads) {
  std::ranges::sort(uploads, {}, &Upload::guest);
  std::string versions;
  for (const Upload& upload : uploads) {
    struct stat status{};
    base::check(::stat(upload.local.c_str(), &status), "cannot read {}", upload.local.string());
    versions += fmt::format("{}\n{} {} {} {}\n", upload.guest, status.st_ino, status.st_size,
                            status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  return agent::sha256(versions);
}

/// The same paths on another machine, and the same names in another project, are other files.
std::string origin_of_files(const McpOptions& options) {
  utsname machine{};
  base::check(::uname(&machine), "cannot find this machine's name");
  std::set<std::string> places;
  for (const std::string& argument : options.put) {
    places.insert(absolute(agent::Path(argument)).lexically_normal());
  }
  // A client that excludes a file must not find it where another client has brought it in.
  const std::set<std::string> excluded(options.exclude.begin(), options.exclude.end());
  return agent::sha256(
      base::to_json_text(base::Json::array({std::string(machine.nodename), places, excluded})));
}

/// Points npx or uvx at the mirror that the environment names, and lets the set-up reach it.
void use_mirror(base::Json& spec, std::vector<std::string> command) {
  const std::string program = agent::Path(command.front()).filename();
  const bool is_npx = program == "npx";
  const char* variable = is_npx ? "MAYFLY_NPM_REGISTRY" : "MAYFLY_PYTHON_INDEX";
  const char* value = std::getenv(variable);
  const std::string url(base::trim(value != nullptr ? value : ""));
  const std::string setup = hosting::plan_launch(command).setup;
  const std::string flag = is_npx ? "--registry" : "--default-index";
  const bool names_its_own =
      setup.contains(flag) || setup.contains("'--index-url") || setup.contains("'-i'");
  if (url.empty() || setup.empty() || names_its_own) {
    return;
  }
  const std::size_t start = url.find("//") + 2;
  const std::string host = url.substr(start, url.find('/', start) - start);
  if (!(url.starts_with("http://") || url.starts_with("https://")) || host.contains('@')) {
    base::fail(ErrorKind::kInvalid, "{} must be an http or https URL with no credentials",
               variable);
  }
  command.insert(command.begin() + (program == "uv" ? 3 : 1), flag + "=" + url);
  spec["command"] = command;
  if (!spec.contains("setup_egress")) {
    spec["setup_egress"]["default"] = "allow";
  }
  spec["setup_egress"]["allow"].push_back(host);
}

void add_hosting(base::Json& spec, const McpOptions& options) {
  hosting::plan_launch(options.command);
  spec["command"] = options.command;
  spec["writable"] = options.writable;
  spec["no_snapshot"] = options.no_snapshot;
  spec["accept_changes"] = options.accept_changes;
  spec["refresh"] = options.refresh;
  if (options.data_from) {
    spec["data_from"] = *options.data_from;
  }
  if (!options.put.empty() || !options.shares.empty()) {
    spec["files_origin"] = origin_of_files(options);
  }
  if (options.setup) {
    spec["setup"] = *options.setup;
  }
  if (!options.setup_allow.empty()) {
    spec["setup_egress"]["allow"] = options.setup_allow;
  }
  use_mirror(spec, options.command);
  if (options.timeout_seconds) {
    spec["timeout_seconds"] = checked_timeout(*options.timeout_seconds);
  }
  for (const std::string& list : options.tools) {
    for (const auto name : std::views::split(list, ',')) {
      spec["tools"].push_back(base::trim(std::string_view(name.begin(), name.end())));
    }
  }
}

McpOptions options_in(const base::Value& table) {
  // A tenant's clients may act for different people, who must not find each other's data.
  McpOptions options{.isolation = "session"};
  const std::map<std::string, std::vector<std::string>*> lists = {
      {"command", &options.command},
      {"allow", &options.network.allow},
      {"secret", &options.network.secrets},
      {"setup-allow", &options.setup_allow},
      {"writable", &options.writable},
      {"tools", &options.tools},
      {"env", &options.env}};
  const std::map<std::string, std::optional<std::string>*> texts = {
      {"isolation", &options.isolation},
      {"template", &options.template_name},
      {"setup", &options.setup}};
  for (const auto& [spelled, value] : table.members()) {
    std::string key = base::fold(spelled);
    std::ranges::replace(key, '_', '-');
    if (key == "env" && value.json().is_object()) {
      for (const auto& [name, text] : value.members()) {
        options.env.push_back(name + "=" + text.string());
      }
    } else if (key == "command" && (!value.json().is_array() || value.json().empty())) {
      value.reject(R"(must be a list of words, such as ["npx", "-y", "some-server"])");
    } else if (lists.contains(key)) {
      *lists.at(key) = value.json().is_string() ? std::vector{value.string()} : value.strings();
    } else if (texts.contains(key)) {
      *texts.at(key) = value.string();
    } else if (key == "timeout") {
      options.timeout_seconds = value.number();
    } else if (key == "no-snapshot" || key == "accept-changes") {
      (key == "no-snapshot" ? options.no_snapshot : options.accept_changes) = value.boolean();
    } else {
      value.reject("is not a setting of a server");
    }
  }
  if (options.command.empty()) {
    table.reject("needs a command");
  }
  return options;
}

/// A plan takes its secrets out of our environment, where the next server's may look for them too.
void lend_back_secrets(const base::Value& spec, std::vector<std::string>& names) {
  if (const auto secrets = spec.find("secrets")) {
    for (const base::Value& secret : secrets->items()) {
      ::setenv(names.emplace_back(secret["name"].string()).c_str(),
               secret["value"].string().c_str(), 1);
    }
  }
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

McpPlan::McpPlan(const McpOptions& options)
    : shares(read_shares(options.shares)), uploads(find_uploads(options.put, options.exclude)) {
  base::Json json = {{"env", read_variables(options.env)}};
  add_network_details(json, options.network);
  if (options.isolation) {
    json["isolation"] = *options.isolation;
  }
  if (options.template_name) {
    json["template"] = *options.template_name;
  }
  for (hosting::Share& share : shares) {
    share.exclude = options.exclude;
    json["shares"].push_back({{"path", share.path}, {"writable", share.is_writable}});
  }
  if (!options.command.empty()) {
    add_hosting(json, options);
  }
  if (!uploads.empty()) {
    json["files_digest"] = digest_of(uploads);
  }
  spec = base::to_json_text(json);
  // A mistake shows now, and not after the handshake. Only the agent knows its own limits.
  hosting::read_spec(base::Value::parse_json(spec, "the flags"),
                     {.max_timeout = std::chrono::days(30)});
}

std::string specs_of_servers(const std::string& tables, const agent::Limits& limits) {
  base::Json specs = base::Json::object();
  std::vector<std::string> lent;
  for (const auto& [spelled, table] : base::Value::parse_json(tables, "[servers]").members()) {
    const std::string name = base::fold(spelled);
    try {
      if (name.empty() || url_encoded(name) != name || name.contains('~') || specs.contains(name)) {
        base::fail(ErrorKind::kInvalid, "it needs a name of its own, of letters, digits and -_.");
      }
      const auto spec = base::Value::parse_json(McpPlan(options_in(table)).spec, "the server");
      lend_back_secrets(spec, lent);
      hosting::read_spec(spec, limits);
      specs[name] = spec.json();
    } catch (const base::Error& error) {
      base::fail(ErrorKind::kInvalid, "[servers.{}]: {}", base::printable(spelled), error.what());
    }
  }
  for (const std::string& name : lent) {
    ::unsetenv(name.c_str());
  }
  return base::to_json_text(specs);
}

}  // namespace mayfly::api::cli
