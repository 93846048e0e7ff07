#include "agent/hosting/spec.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "agent/net/digest.h"
#include "agent/sandbox/fields.h"
#include "agent/templates/catalog.h"
#include "base/text.h"

namespace mayfly::agent::hosting {
namespace {

constexpr std::size_t kMaxShares = 16;
constexpr std::size_t kKeyDigits = 20;

void read_isolation(const base::Value& value, bool is_hosted, Spec& spec) {
  constexpr std::array<std::string_view, 4> kNames = {"call", "session", "tenant", "server"};
  const std::string name = base::fold(value.string());
  spec.is_lasting = is_hosted && name == "lasting";
  const auto index = std::ranges::find(kNames, spec.is_lasting ? "session" : name) - kNames.begin();
  if (index >= (is_hosted ? 4 : 2)) {
    value.reject(is_hosted ? "must be lasting, server, tenant, session or call"
                           : "must be call or session");
  }
  spec.isolation = static_cast<Isolation>(index);
}

bool read_flag(const base::Value& json, std::string_view key) {
  return json.find(key).transform(&base::Value::boolean).value_or(false);
}

std::vector<Share> read_shares(const base::Value& list) {
  std::vector<Share> shares;
  for (const base::Value& item : list.items()) {
    item.allow_only({"path", "writable"});
    const std::string& path = item["path"].string();
    if (!is_path(path) || !path.starts_with('/') || path.ends_with('/')) {
      item["path"].reject("must be the absolute path of a folder other than the root");
    }
    if (shares.size() == kMaxShares) {
      list.reject(fmt::format("holds up to {} folders", kMaxShares));
    }
    shares.push_back({path, read_flag(item, "writable")});
  }
  return shares;
}

void read_hosting(const base::Value& json, const Limits& limits, Spec& spec) {
  ExecStrings strings;
  for (const base::Value& word : json["command"].items()) {
    spec.command.push_back(strings.admit(word));
  }
  if (spec.command.empty() || spec.command.front().empty()) {
    json["command"].reject("must name a program");
  }
  if (const auto setup = json.find("setup")) {
    spec.setup = strings.admit(*setup);
  }
  if (const auto policy = json.find("setup_egress")) {
    spec.setup_policy = gateway::read_policy(*policy);
  }
  if (const auto folders = json.find("writable")) {
    spec.writable = read_writable(*folders);
  }
  if (const auto names = json.find("tools")) {
    const std::vector<std::string> list = names->strings();
    spec.tools.emplace(list.begin(), list.end());
  }
  if (json.find("timeout_seconds")) {
    spec.timeout = read_timeout(json, limits);
  }
  spec.files_digest = read_text(json, "files_digest");
  spec.files_origin = read_text(json, "files_origin");
  spec.is_lasting = true;
  spec.data_from = read_text(json, "data_from");
  spec.snapshot = !read_flag(json, "no_snapshot");
  spec.accept_changes = read_flag(json, "accept_changes");
  spec.refresh = read_flag(json, "refresh");
}

std::set<std::string> texts_of(const std::vector<gateway::Rule>& rules) {
  std::set<std::string> texts;
  for (const gateway::Rule& rule : rules) {
    texts.insert(rule.text());
  }
  return texts;
}

/// The order of flags makes no difference.
base::Json identity_of(const Spec& spec) {
  const auto policy = spec.network.policy.value_or(gateway::Policy());
  std::map<std::string, std::set<std::string>> secrets;
  for (const gateway::Secret& secret : spec.network.secrets) {
    secrets[secret.name] = texts_of(secret.hosts);
  }
  std::set<std::string> variables;
  for (const auto& [name, value] : spec.env) {
    variables.insert(name);
  }
  std::map<std::string, bool> shares;
  for (const Share& share : spec.shares) {
    shares[share.path] = share.is_writable;
  }
  return base::Json::array({spec.template_name, spec.command, spec.setup, variables,
                            policy.allow_by_default, texts_of(policy.allow), texts_of(policy.block),
                            secrets, shares, spec.files_origin});
}

}  // namespace

Spec read_spec(const base::Value& json, const Limits& limits) {
  const bool is_hosted = json.find("command").has_value();
  Spec spec{.isolation = is_hosted ? Isolation::kSession : Isolation::kCall,
            .template_name = is_hosted ? "base" : kDefaultTemplate,
            .env = read_env(json),
            .network = read_network_options(json)};
  if (is_hosted) {
    json.allow_only({"isolation", "template", "env", "egress", "secrets", "shares", "command",
                     "setup", "setup_egress", "files_digest", "writable", "tools",
                     "timeout_seconds", "no_snapshot", "accept_changes", "refresh", "files_origin",
                     "data_from"});
    read_hosting(json, limits, spec);
  } else {
    json.allow_only({"isolation", "template", "env", "egress", "secrets", "shares"});
  }
  if (const auto isolation = json.find("isolation")) {
    read_isolation(*isolation, is_hosted, spec);
  }
  if (!spec.data_from.empty() && !spec.is_lasting) {
    base::fail(base::ErrorKind::kInvalid,
               "--data-from needs a server that keeps its data, so leave --isolation out");
  }
  if (const auto name = json.find("template")) {
    spec.template_name = base::fold(name->string());
  }
  if (const auto shares = json.find("shares")) {
    spec.shares = read_shares(*shares);
  }
  if (spec.is_shared() && !spec.shares.empty()) {
    base::fail(base::ErrorKind::kInvalid,
               "a shared folder belongs to one user, so it needs the default, or --isolation "
               "session or call");
  }
  return spec;
}

std::map<std::string, Spec> read_named_specs(const Config& config) {
  std::map<std::string, Spec> specs;
  for (const auto& [name, json] : base::Value::parse_json(config.servers, "servers").members()) {
    (specs[name] = read_spec(json, config.limits)).name = name;
  }
  return specs;
}

std::string short_digest(const base::Json& json) {
  return sha256(base::to_json_text(json)).substr(0, 32);
}

std::string fingerprint_of(const Spec& spec) {
  return short_digest(base::Json::array(
      {spec.name, spec.template_name, spec.command, spec.setup, spec.env, spec.writable,
       to_json(spec.network.policy.value_or(gateway::Policy())), describe(spec.network.secrets)}));
}

std::string lasting_key(const Spec& spec) {
  // Whatever the operator changes, a named server is still the same one.
  const base::Json identity = spec.name.empty() ? identity_of(spec) : base::Json(spec.name);
  return sha256(base::to_json_text(identity)).substr(0, kKeyDigits);
}

}  // namespace mayfly::agent::hosting
