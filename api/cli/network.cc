#include "api/cli/network.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include <nlohmann/json.hpp>

#include "api/cli/arguments.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/output.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

using base::ErrorKind;

std::map<std::string, Words> hosts_by_secret(const Words& entries) {
  std::map<std::string, Words> hosts;
  for (const std::string_view entry : entries) {
    const std::size_t at = entry.find('@');
    const std::string name(base::trim(entry.substr(0, at)));
    // The message does not quote the entry, which may hold the secret's value by mistake.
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
  if (!agent::is_utf8(*value)) {
    base::fail(ErrorKind::kInvalid, "the variable {} is not UTF-8", base::printable(name));
  }
  // Our own variables stay, since they have not been read yet.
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

void add_rules(base::Json& list, const Words& rules) {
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

void add_egress(Command& mayfly) {
  Command& command = mayfly.report("egress", "Show or change where a sandbox may connect");
  auto& sandbox = command.add<std::string>("ID", kIdHelp);
  auto& allow = command.add<Words>("--allow RULE", kAllowHelp);
  auto& block = command.add<Words>("--block RULE", "Refuse this, whatever is allowed");
  auto& by_default = command.add<OptionalText>("--default ACTION",
                                               "deny or allow public hosts that no rule names");
  auto& reset = command.add<bool>("--reset", "Start from a policy that allows nothing");
  command.examples({"mayfly egress 3f9a", "mayfly egress 3f9a --allow db.example.com:5432",
                    "mayfly egress 3f9a --reset --allow '*.example.org' --block bad.example.org"},
                   "Rules are added to those that it has. Connections that are now forbidden end.");
  command.action([&](Format format) {
    Client client = connect_to_agent();
    const std::string path = find_sandbox(client, sandbox) + "/egress";
    base::Value policy = client.ask("GET", path);
    if (reset || by_default || !allow.empty() || !block.empty()) {
      base::Json next = reset ? base::Json::object() : policy.json();
      set_if_given(next, "default", by_default);
      add_rules(next["allow"], allow);
      add_rules(next["block"], block);
      policy = client.ask("PUT", path, base::to_json_text(next));
    }
    format.json ? print_json(policy.json()) : print_policy(policy);
  });
}

void add_preview(Command& mayfly) {
  Command& command = mayfly.report("preview", "Open a sandbox's port, and print its URL");
  auto& sandbox = command.add<std::string>("ID", kIdHelp);
  auto& port = command.count("PORT", UINT16_MAX, "Where a server in the sandbox listens");
  auto& closing = command.add<bool>("--close", "Close it instead");
  command.examples({"curl $(mayfly preview 3f9a 8000)", "mayfly preview 3f9a 8000 --close"},
                   "The URL needs no key.");
  command.action([&](Format format) {
    if (!port) {
      base::fail(ErrorKind::kInvalid, "preview takes a sandbox's id and one of its ports");
    }
    Client client = connect_to_agent();
    const std::string path = find_sandbox(client, sandbox) + "/ports";
    base::Json opened = {{"port", *port}};
    if (closing) {
      client.request("DELETE", fmt::format("{}/{}", path, *port));
    } else {
      opened = client.ask("POST", path, base::to_json_text(opened)).json();
    }
    if (format.json) {
      print_json(opened);
    } else if (!closing) {
      print_line(opened.value("url", ""));
    }
  });
}

}  // namespace mayfly::api::cli
