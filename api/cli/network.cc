#include "api/cli/network.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include <nlohmann/json.hpp>

#include "api/cli/arguments.h"
#include "api/cli/local_agent.h"
#include "api/cli/status_line.h"
#include "api/cli/table.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

using base::ErrorKind;

std::map<std::string, std::vector<std::string>> hosts_by_secret(
    const std::vector<std::string>& entries) {
  std::map<std::string, std::vector<std::string>> hosts;
  for (const std::string_view entry : entries) {
    const std::size_t at = entry.find('@');
    const std::string name(base::trim(entry.substr(0, at)));
    // The entry is not quoted, since whoever got it wrong may have put the value there.
    if (at == entry.npos || name.empty() || entry.contains('=')) {
      base::fail(ErrorKind::kInvalid,
                 "--secret takes NAME@HOST, and finds the value in your variable NAME");
    }
    hosts[name].emplace_back(entry.substr(at + 1));
  }
  return hosts;
}

std::string take_secret(const std::string& name) {
  const auto value = agent::environment(name.c_str());
  if (!value) {
    base::fail(ErrorKind::kInvalid,
               "--secret needs the variable {0}, which is unset or empty. Export {0} first",
               base::printable(name));
  }
  if (base::Json::parse(base::to_json_text(*value)) != *value) {
    base::fail(ErrorKind::kInvalid, "the variable {} is not UTF-8", base::printable(name));
  }
  // We have yet to read our own settings.
  if (!name.starts_with("MAYFLY_")) {
    ::unsetenv(name.c_str());
  }
  return *value;
}

/// Empty if no rule would help, as with a limit or a blocked host.
std::string_view rule_suggested_by(std::string_view reason) {
  constexpr std::string_view kMark = "allow \"";
  const std::size_t mark = reason.rfind(kMark);
  const std::string_view rest = mark == reason.npos ? "" : reason.substr(mark + kMark.size());
  return rest.substr(0, rest.find('"'));
}

std::string shell_word(std::string_view rule) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyz0123456789.-_:/";
  const std::string word(rule);
  return rule.find_first_not_of(kPlain) == rule.npos ? word : shell_line({word});
}

void add_rules(base::Json& list, const std::vector<std::string>& rules) {
  for (const std::string& rule : rules) {
    if (std::find(list.begin(), list.end(), rule) == list.end()) {
      list.push_back(rule);
    }
  }
}

void print_policy(const base::Value& policy) {
  print_line("default " + policy["default"].string());
  for (const char* list : {"allow", "block"}) {
    for (const base::Value& rule : policy[list].items()) {
      print_line(fmt::format("{:<7} {}", list, rule.string()));
    }
  }
}

}  // namespace

void add_network_details(base::Json& request, const NetworkFlags& options) {
  if (!options.allow.empty()) {
    request["egress"]["allow"] = options.allow;
  }
  for (const auto& [name, hosts] : hosts_by_secret(options.secrets)) {
    const std::string value = take_secret(name);
    request["secrets"].push_back({{"name", name}, {"value", value}, {"hosts", hosts}});
  }
}

std::string denial_line(const agent::gateway::Denial& denial, std::string_view remedy) {
  std::string line = fmt::format("denied {}: {}", denial.destination, denial.reason);
  if (const std::string_view rule = rule_suggested_by(denial.reason); !rule.empty()) {
    line += fmt::format(". Try: {} {}", remedy, shell_word(rule));
  }
  return base::printable(line, 2000);
}

void show_denials(const std::vector<agent::gateway::Denial>& denials, std::string_view remedy) {
  for (const agent::gateway::Denial& denial : denials) {
    show_message(denial_line(denial, remedy));
  }
}

int show_or_set_policy(const std::string& sandbox, const PolicyOptions& options, Format format) {
  Client client = connect_to_agent();
  const std::string path = kSandboxes.path_of(find_id(client, sandbox, {kSandboxes})) + "/egress";
  base::Value policy = client.ask("GET", path);
  if (options.reset || options.by_default || !options.allow.empty() || !options.block.empty()) {
    base::Json next = options.reset ? base::Json::object() : policy.json();
    if (options.by_default) {
      next["default"] = *options.by_default;
    }
    add_rules(next["allow"], options.allow);
    add_rules(next["block"], options.block);
    policy = client.ask("PUT", path, base::to_json_text(next));
  }
  format.json ? print_json(policy.json()) : print_policy(policy);
  return 0;
}

int preview(const std::string& sandbox, const PreviewOptions& options, Format format) {
  if (!options.port) {
    base::fail(ErrorKind::kInvalid, "preview takes a sandbox's id and one of its ports");
  }
  Client client = connect_to_agent();
  const std::string path = kSandboxes.path_of(find_id(client, sandbox, {kSandboxes})) + "/ports";
  base::Json port = {{"port", *options.port}};
  if (options.close) {
    client.request("DELETE", fmt::format("{}/{}", path, *options.port));
  } else {
    port = client.ask("POST", path, base::to_json_text(port)).json();
  }
  if (format.json) {
    print_json(port);
  } else if (!options.close) {
    print_line(port.value("url", ""));
  }
  return 0;
}

}  // namespace mayfly::api::cli
