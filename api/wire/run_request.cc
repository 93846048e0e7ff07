#include "api/wire/run_request.h"

#include <climits>
#include <map>

#include "agent/net/base64.h"
#include "agent/sandbox/fields.h"
#include "agent/templates/catalog.h"
#include "api/wire/sandbox_json.h"
#include "base/text.h"

namespace mayfly::api {
namespace {

using base::ErrorKind;
using protocol::guest::Language;

std::string read_filename(const base::Value& value) {
  const std::string& name = value.string();
  if (name.size() > NAME_MAX || name.contains('/') || name.contains('\0') || name == "." ||
      name == "..") {
    value.reject("must be the name of a file, with no folder");
  }
  return name;
}

agent::Call read_call(const base::Value& body, const agent::Limits& limits) {
  agent::Call call{.template_name = agent::kDefaultTemplate,
                   .run = {.timeout = agent::read_timeout(body, limits)},
                   .network = agent::read_network_options(body)};
  if (const auto name = body.find("template")) {
    call.template_name = name->string();
  }
  if (const auto id = body.find("from_snapshot")) {
    call.from_snapshot = base::fold(id->string());
  }
  if (const auto language = body.find("language")) {
    call.run.language = language_named(language->string());
  }
  if (const auto filename = body.find("filename")) {
    call.run.filename = read_filename(*filename);
  }
  call.wants_artifacts = read_flag(body, "artifacts", call.wants_artifacts);
  call.uses_pool = read_flag(body, "pool", true);
  call.wants_counters = read_flag(body, "counters", false);
  call.cold_boot = agent::read_choice(body, "boot_mode", "snapshot", "cold");
  if (call.cold_boot && call.from_snapshot) {
    body["boot_mode"].reject("cannot be \"cold\" with from_snapshot");
  }
  agent::ExecStrings strings;
  if (const auto args = body.find("args")) {
    for (const base::Value& arg : args->items()) {
      call.run.args.push_back(strings.admit(arg));
    }
  }
  call.run.env = agent::read_env(body, strings);
  return call;
}

}  // namespace

RunRequest read_run_request(const base::Value& body, const agent::Limits& limits) {
  body.allow_only({"code", "language", "template", "from_snapshot", "timeout_seconds", "env",
                   "stdin", "files", "max_output_bytes", "encoding", "filename", "args",
                   "artifacts", "boot_mode", "egress", "secrets", "network", "pool", "counters"});
  RunRequest request{.call = read_call(body, limits),
                     .stdin_bytes = agent::read_text(body, "stdin"),
                     .max_output_bytes = agent::read_output_limit(body, limits),
                     .output_in_base64 = agent::wants_base64(body)};
  request.call.code = body["code"].string();
  if (const auto files = body.find("files")) {
    for (const auto& [path, value] : files->members()) {
      check_guest_path(path);
      auto content = agent::from_base64(value.string());
      if (!content) {
        value.reject("must be in base64");
      }
      request.files.push_back({path, *std::move(content)});
    }
  }
  return request;
}

agent::Call read_stream_call(const base::Value& body, const agent::Limits& limits) {
  body.allow_only({"language", "template", "from_snapshot", "timeout_seconds", "env", "filename",
                   "args", "artifacts", "boot_mode", "egress", "secrets", "network", "pool",
                   "counters"});
  return read_call(body, limits);
}

Language language_named(std::string_view name) {
  static const std::map<std::string, Language> kLanguages = {
      {"python", Language::kPython},  {"python3", Language::kPython}, {"shell", Language::kShell},
      {"bash", Language::kShell},     {"sh", Language::kShell},       {"node", Language::kNode},
      {"javascript", Language::kNode}};
  const auto found = kLanguages.find(base::fold(name));
  if (found == kLanguages.end()) {
    base::fail(ErrorKind::kInvalid, "there is no language \"{}\". Use python, shell or node",
               base::printable(name));
  }
  return found->second;
}

void check_guest_path(std::string_view path) {
  if (!agent::is_path(path) || path.ends_with('/')) {
    base::fail(ErrorKind::kInvalid, "\"{}\" cannot be the path of a file", base::printable(path));
  }
}

}  // namespace mayfly::api
