// Tells a model what the built-in tools do and what it will find in their VMs, and reads the
// arguments that it gives them.

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "agent/net/base64.h"
#include "agent/sandbox/fields.h"
#include "api/mcp/built_in_server.h"

namespace mayfly::api::mcp {
namespace {

using base::Json;

constexpr std::size_t kMaxRulesListed = 40;

std::string describe_rules(const std::vector<agent::gateway::Rule>& rules) {
  std::vector<std::string> texts;
  for (std::size_t i = 0; i < std::min(rules.size(), kMaxRulesListed); ++i) {
    texts.push_back(rules[i].text());
  }
  return fmt::format("{}{}", fmt::join(texts, ", "),
                     rules.size() > texts.size() ? " and more" : "");
}

std::string describe_network(const Spec& spec, const agent::Config& config) {
  const agent::gateway::Policy policy = spec.network.policy.value_or(config.default_policy);
  if (!policy.allows_anything()) {
    return "There is no network, so nothing can be downloaded or installed.";
  }
  std::string text =
      fmt::format("The network reaches only {}, and you cannot change that.",
                  policy.allow_by_default ? "public hosts" : describe_rules(policy.allow));
  for (const agent::gateway::Secret& secret : spec.network.secrets) {
    text +=
        fmt::format(" ${} holds a placeholder that works as a credential in HTTP headers to {}.",
                    secret.name, describe_rules(secret.hosts));
  }
  return text;
}

std::string describe_template(const agent::Definition& definition) {
  const bool has_pandas = std::ranges::count(definition.preload, "pandas") > 0;
  return fmt::format(
      "It runs as root in /workspace, in a Debian Linux VM with {} MiB of memory. Installed: "
      "Python 3{}, pip, uv, Node.js, npm, bash, git and curl.",
      definition.memory_bytes / base::kMiB, has_pandas ? " with numpy, pandas and matplotlib" : "");
}

/// The image's own words are left out, since a model would take them for ours.
std::string describe_template(const agent::TenantTemplate& own) {
  return fmt::format(
      "It runs in a Linux VM with {} MiB of memory, made from the user's template {}. Check what "
      "is installed before you rely on it.",
      own.spec.memory_bytes / base::kMiB, own.spec.template_name);
}

std::string describe_machine(SessionContext& context) {
  const Spec& spec = context.spec();
  std::string text = fmt::format(
      "{} {} {}",
      std::visit([](const auto* each) { return describe_template(*each); },
                 context.find_template()),
      spec.isolation == Isolation::kCall
          ? "Every call gets a new VM: no variable, file, package or process carries over."
          : "All calls use one VM: files, packages, background processes and Python's variables "
            "carry over.",
      describe_network(spec, context.config()));
  for (const Share& share : spec.shares) {
    text += fmt::format(" The user's folder {} is there{}.", share.path,
                        share.is_writable ? ", and your changes to it are saved"
                                          : " to read; changes to it are dropped");
  }
  return text + fmt::format(
                    " Files made or changed in /workspace are named and linked, and images are "
                    "shown. Of each output stream you get up to {} characters, from its start and "
                    "its end.",
                    ToolResult::kMaxCharacters);
}

Json property(std::string_view type, std::string_view description) {
  return {{"type", type}, {"description", description}};
}

/// An "outputSchema" would oblige results with images to have "structuredContent" too.
Json tool(std::string_view name, std::string_view description, const Json& properties,
          const std::vector<std::string>& required, const Json& hints) {
  return {{"name", name},
          {"annotations", hints},
          {"description", description},
          {"inputSchema",
           {{"type", "object"},
            {"properties", properties},
            {"required", required},
            {"additionalProperties", false}}}};
}

Json annotations(std::string_view title, bool is_read_only, bool is_destructive, bool is_idempotent,
                 bool is_open_world) {
  return {{"title", title},
          {"readOnlyHint", is_read_only},
          {"destructiveHint", is_destructive},
          {"idempotentHint", is_idempotent},
          {"openWorldHint", is_open_world}};
}

/// Code can destroy only what outlasts its VM.
Json annotations_for_code(std::string_view title, const SessionContext& context) {
  const Spec& spec = context.spec();
  const bool has_network =
      spec.network.policy.value_or(context.config().default_policy).allows_anything();
  const bool has_effects = has_network || spec.isolation != Isolation::kCall ||
                           std::ranges::any_of(spec.shares, &Share::is_writable);
  return annotations(title, false, has_effects, !has_effects, has_network);
}

void add_file_tools(Json& tools) {
  const Json path = property("string", "Absolute, or relative to /workspace.");
  const Json range = {{"path", path},
                      {"offset", property("integer", "The byte to start at. The default is 0.")},
                      {"length", property("integer", "The most bytes to return.")}};
  Json content = {{"path", path}, {"content", property("string", "All that it is to hold.")}};
  content["encoding"] = property("string", "Of the content. The default is utf-8.");
  content["encoding"]["enum"] = Json::array({"utf-8", "base64"});
  tools.push_back(
      tool("read_file",
           "Read a file in the VM. Long text comes in parts of about 40 KB, each of which "
           "gives the offset of the next. An image is shown, and any other file is linked.",
           range, {"path"}, annotations("Read a file", true, false, true, false)));
  tools.push_back(tool("write_file", "Write a file in the VM, and make its parent folders.",
                       content, {"path", "content"},
                       annotations("Write a file", false, true, true, false)));
  tools.push_back(tool("list_files", "List a folder in the VM, by default /workspace.",
                       {{"path", path}}, {}, annotations("List files", true, false, true, false)));
}

std::string read_base64(const base::Value& value) {
  auto bytes = agent::from_base64(value.string());
  if (!bytes) {
    value.reject("must be in base64");
  }
  return *std::move(bytes);
}

}  // namespace

std::string list_built_in_tools(SessionContext& context) {
  const agent::Limits& limits = context.config().limits;
  const std::string machine = describe_machine(context);
  const Json timeout =
      property("number", fmt::format("The default is {}, and the most {}.", limits.timeout.count(),
                                     limits.max_timeout.count()));
  Json code = {{"code", property("string", "The whole program.")}, {"timeout_seconds", timeout}};
  code["language"] = property("string", "The default is python.");
  code["language"]["enum"] = Json::array({"python", "shell", "node"});
  code["files"] = property("object",
                           "Files to write first, by path. Each is its text, or an object "
                           "{\"base64\": \"...\"} for binary content.");
  const Json shell = {{"command", property("string", "For bash.")}, {"timeout_seconds", timeout}};

  Json tools = Json::array();
  tools.push_back(tool("run_code",
                       "Run Python, shell or Node.js code. Python's last expression is returned, "
                       "and so are its matplotlib figures, as images. " +
                           machine,
                       code, {"code"}, annotations_for_code("Run code", context)));
  tools.push_back(tool("run_shell", "Run a shell command. " + machine, shell, {"command"},
                       annotations_for_code("Run a shell command", context)));
  if (context.spec().isolation == Isolation::kSession) {
    add_file_tools(tools);
  }
  return base::to_json_text({{"tools", tools}});
}

RunRequest read_run_arguments(std::string_view tool, const base::Value& arguments, const Spec& spec,
                              const agent::Limits& limits) {
  RunRequest request{
      .call = {.template_name = spec.template_name,
               .run = {.env = spec.env, .timeout = agent::read_timeout(arguments, limits)},
               .network = spec.network}};
  if (tool == "run_shell") {
    arguments.allow_only({"command", "timeout_seconds"});
    request.call.code = arguments["command"].string();
    request.call.run.language = protocol::guest::Language::kShell;
    return request;
  }
  arguments.allow_only({"code", "language", "timeout_seconds", "files"});
  request.call.code = arguments["code"].string();
  if (const auto language = arguments.find("language")) {
    request.call.run.language = language_named(language->string());
  }
  if (const auto files = arguments.find("files")) {
    for (const auto& [path, value] : files->members()) {
      check_guest_path(path);
      request.files.push_back(
          {path, value.json().is_object() ? read_base64(value["base64"]) : value.string()});
    }
  }
  return request;
}

FileRequest read_file_arguments(std::string_view tool, const base::Value& arguments) {
  FileRequest request;
  if (tool == "write_file") {
    arguments.allow_only({"path", "content", "encoding"});
    const base::Value value = arguments["content"];
    request.content = agent::wants_base64(arguments) ? read_base64(value) : value.string();
  } else if (tool == "read_file") {
    arguments.allow_only({"path", "offset", "length"});
    if (const auto offset = arguments.find("offset")) {
      request.offset = offset->integer<std::uint64_t>();
    }
    if (const auto length = arguments.find("length")) {
      request.length = std::min(request.length, length->integer<std::uint64_t>(1));
    }
  } else {
    arguments.allow_only({"path"});
  }
  request.path = tool == "list_files" && !arguments.find("path") ? "." : arguments["path"].string();
  if (!agent::is_path(request.path)) {
    arguments["path"].reject("must be a path");
  }
  return request;
}

}  // namespace mayfly::api::mcp
