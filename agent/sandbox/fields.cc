#include "agent/sandbox/fields.h"

#include <climits>
#include <cmath>
#include <filesystem>
#include <set>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace mayfly::agent {
namespace {

/// Linux takes no longer argument or variable, and with the default stack 2 MiB of them in all.
constexpr std::size_t kMaxExecString = 128 * base::kKiB - 1;
constexpr std::size_t kMaxExecBytes = base::kMiB;
/// The loop copies them several times on their way to the guest.
constexpr std::size_t kMaxVariables = 4096;
constexpr std::size_t kMaxWritable = 64;

}  // namespace

const std::string& ExecStrings::admit(const base::Value& value, std::string_view name) {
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

std::map<std::string, std::string> read_env(const base::Value& body, ExecStrings strings) {
  std::map<std::string, std::string> variables;
  if (const auto env = body.find("env")) {
    if (env->json().size() > kMaxVariables) {
      env->reject(fmt::format("holds more than {} variables", kMaxVariables));
    }
    for (const auto& [name, value] : env->members()) {
      if (name.empty() || name.contains('=') || name.contains('\0')) {
        env->reject(fmt::format("cannot have a variable named \"{}\"", base::printable(name)));
      }
      variables[name] = strings.admit(value, name);
    }
  }
  return variables;
}

NetworkOptions read_network_options(const base::Value& body) {
  NetworkOptions options{.policy = body.find("egress").transform(gateway::read_policy)};
  if (const auto secrets = body.find("secrets")) {
    options.secrets = gateway::read_secrets(*secrets);
  }
  if (const auto network = body.find("network")) {
    options.unplugged = !network->boolean();
  }
  return options;
}

std::chrono::milliseconds read_timeout(const base::Value& body, const Limits& limits) {
  const auto value = body.find("timeout_seconds");
  if (!value) {
    return limits.timeout;
  }
  const double seconds = value->number();
  if (seconds <= 0 || seconds > static_cast<double>(limits.max_timeout.count())) {
    value->reject(fmt::format("must be more than 0 and at most {}", limits.max_timeout.count()));
  }
  return std::chrono::milliseconds(std::llround(std::ceil(seconds * 1000)));
}

std::size_t read_output_limit(const base::Value& body, const Limits& limits) {
  const auto limit = body.find("max_output_bytes");
  return limit ? limit->integer<std::size_t>(0, kMaxOutputBytes) : limits.output_bytes;
}

bool wants_base64(const base::Value& body) {
  return read_choice(body, "encoding", "utf-8", "base64");
}

std::string read_text(const base::Value& body, std::string_view key) {
  const auto value = body.find(key);
  return value ? value->string() : "";
}

bool read_choice(const base::Value& body, std::string_view key, std::string_view usual,
                 std::string_view other) {
  const auto value = body.find(key);
  const std::string choice = base::fold(value ? value->string() : usual);
  if (choice != usual && choice != other) {
    value->reject(fmt::format("must be \"{}\" or \"{}\"", usual, other));
  }
  return choice == other;
}

bool is_path(std::string_view text) {
  return !text.empty() && text.size() < PATH_MAX && !text.contains('\0');
}

std::vector<std::string> read_writable(const base::Value& list) {
  std::set<std::string> folders;
  for (const base::Value& folder : list.items()) {
    if (!is_path(folder.string()) || !folder.string().starts_with('/')) {
      folder.reject("must be an absolute path");
    }
    folders.insert((std::filesystem::path(folder.string()) / "").lexically_normal().parent_path());
    if (folders.size() > kMaxWritable) {
      list.reject(fmt::format("holds up to {} folders", kMaxWritable));
    }
  }
  return {folders.begin(), folders.end()};
}

bool is_utf8(std::string_view text) {
  return base::Json::parse(base::to_json_text(text)).get_ref<const std::string&>() == text;
}

std::string shell_line(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) {
    line += line.empty() ? "'" : " '";
    for (const char each : word) {
      line += each == '\'' ? std::string_view("'\\''") : std::string_view(&each, 1);
    }
    line += '\'';
  }
  return line;
}

}  // namespace mayfly::agent
