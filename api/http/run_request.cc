#include "api/http/run_request.h"

#include <climits>
#include <map>

#include "agent/base64.h"
#include "agent/templates/catalog.h"
#include "api/http/fields.h"
#include "base/text.h"

namespace mayfly::api::http {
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
                   .run = {.timeout = read_timeout(body, limits)},
                   .reach = read_reach(body)};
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
  if (const auto artifacts = body.find("artifacts")) {
    call.wants_artifacts = artifacts->boolean();
  }
  call.uses_pool = body.find("pool").transform(&base::Value::boolean).value_or(true);
  call.wants_counters = body.find("counters").transform(&base::Value::boolean).value_or(false);
  call.cold_boot = read_choice(body, "boot_mode", "snapshot", "cold");
  if (call.cold_boot && call.from_snapshot) {
    body["boot_mode"].reject("cannot be \"cold\" with from_snapshot");
  }
  ExecStrings strings;
  if (const auto args = body.find("args")) {
    for (const base::Value& arg : args->items()) {
      call.run.args.push_back(strings.admit(arg));
    }
  }
  call.run.env = read_env(body, strings);
  return call;
}

}  // namespace

RunRequest read_run_request(const base::Value& body, const agent::Limits& limits) {
  body.allow_only({"code", "language", "template", "from_snapshot", "timeout_seconds", "env",
                   "stdin", "files", "max_output_bytes", "encoding", "filename", "args",
                   "artifacts", "boot_mode", "egress", "secrets", "network", "pool", "counters"});
  RunRequest request{.call = read_call(body, limits),
                     .stdin_bytes = read_text(body, "stdin"),
                     .max_output_bytes = read_output_limit(body, limits),
                     .output_in_base64 = wants_base64(body)};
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
  if (!is_path(path) || path.ends_with('/')) {
    base::fail(ErrorKind::kInvalid, "\"{}\" cannot be the path of a file", base::printable(path));
  }
}

}  // namespace mayfly::api::http
