#include "api/http/run_request.h"

#include <climits>
#include <cmath>
#include <map>

#include "agent/templates/catalog.h"
#include "api/http/base64.h"
#include "base/text.h"

namespace mayfly::api::http {
namespace {

using base::ErrorKind;
using protocol::guest::Language;

/// Linux takes no longer argument or variable, and with the default stack 2 MiB of them in all.
constexpr std::size_t kMaxExecString = 128 * base::kKiB - 1;
constexpr std::size_t kMaxExecBytes = base::kMiB;

class ExecStrings {
 public:
  const std::string& admit(const base::Value& value, std::string_view name = {}) {
    const std::string& text = value.string();
    if (text.contains('\0')) {
      value.reject("cannot hold a NUL character");
    }
    const std::size_t size = name.size() + 1 + text.size();
    total_ += size + sizeof(char*);
    if (size > kMaxExecString || total_ > kMaxExecBytes) {
      value.reject("is too long: args and env may hold 128 KiB each, and 1 MiB in all");
    }
    return text;
  }

 private:
  std::size_t total_ = 0;
};

void read_args_and_env(const base::Value& body, protocol::guest::Run& run) {
  ExecStrings strings;
  if (const auto args = body.find("args")) {
    for (const base::Value& arg : args->items()) {
      run.args.push_back(strings.admit(arg));
    }
  }
  if (const auto env = body.find("env")) {
    for (const auto& [name, value] : env->members()) {
      if (name.empty() || name.contains('=') || name.contains('\0')) {
        env->reject(fmt::format("cannot have a variable named \"{}\"", base::printable(name)));
      }
      run.env[name] = strings.admit(value, name);
    }
  }
}

std::chrono::milliseconds read_timeout(const base::Value& value, std::chrono::seconds max) {
  const double seconds = value.number();
  if (seconds <= 0 || seconds > static_cast<double>(max.count())) {
    value.reject(fmt::format("must be more than 0 and at most {}", max.count()));
  }
  return std::chrono::milliseconds(std::llround(std::ceil(seconds * 1000)));
}

std::string read_filename(const base::Value& value) {
  const std::string& name = value.string();
  if (name.size() > NAME_MAX || name.contains('/') || name.contains('\0') || name == "." ||
      name == "..") {
    value.reject("must be the name of a file, with no folder");
  }
  return name;
}

/// Whether the field holds `other` instead of `usual`, which is its default.
bool read_choice(const base::Value& body, std::string_view key, std::string_view usual,
                 std::string_view other) {
  const auto value = body.find(key);
  const std::string choice = base::fold(value ? value->string() : usual);
  if (choice != usual && choice != other) {
    value->reject(fmt::format("must be \"{}\" or \"{}\"", usual, other));
  }
  return choice == other;
}

agent::Call read_call(const base::Value& body, const agent::Limits& limits) {
  agent::Call call{.template_name = agent::kDefaultTemplate, .run = {.timeout = limits.timeout}};
  if (const auto name = body.find("template")) {
    call.template_name = name->string();
  }
  if (const auto language = body.find("language")) {
    call.run.language = language_named(language->string());
  }
  if (const auto timeout = body.find("timeout_seconds")) {
    call.run.timeout = read_timeout(*timeout, limits.max_timeout);
  }
  if (const auto filename = body.find("filename")) {
    call.run.filename = read_filename(*filename);
  }
  if (const auto artifacts = body.find("artifacts")) {
    call.wants_artifacts = artifacts->boolean();
  }
  call.cold_boot = read_choice(body, "boot_mode", "snapshot", "cold");
  read_args_and_env(body, call.run);
  return call;
}

}  // namespace

RunRequest read_run_request(const base::Value& body, const agent::Limits& limits) {
  body.allow_only({"code", "language", "template", "timeout_seconds", "env", "stdin", "files",
                   "max_output_bytes", "encoding", "filename", "args", "artifacts", "boot_mode"});
  RunRequest request{.call = read_call(body, limits),
                     .max_output_bytes = limits.output_bytes,
                     .output_in_base64 = read_choice(body, "encoding", "utf-8", "base64")};
  request.call.code = body["code"].string();
  if (const auto text = body.find("stdin")) {
    request.stdin_bytes = text->string();
  }
  if (const auto limit = body.find("max_output_bytes")) {
    request.max_output_bytes = limit->integer<std::size_t>(0, agent::kMaxOutputBytes);
  }
  if (const auto files = body.find("files")) {
    for (const auto& [path, value] : files->members()) {
      check_guest_path(path);
      auto content = from_base64(value.string());
      if (!content) {
        value.reject("must be in base64");
      }
      request.files.push_back({path, *std::move(content)});
    }
  }
  return request;
}

agent::Call read_stream_call(const base::Value& body, const agent::Limits& limits) {
  body.allow_only({"language", "template", "timeout_seconds", "env", "filename", "args",
                   "artifacts", "boot_mode"});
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
  if (path.empty() || path.size() >= PATH_MAX || path.contains('\0') || path.ends_with('/')) {
    base::fail(ErrorKind::kInvalid, "\"{}\" cannot be the path of a file", base::printable(path));
  }
}

}  // namespace mayfly::api::http
