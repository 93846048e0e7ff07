#include "agent/gateway/secrets.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "agent/net/digest.h"
#include "base/error.h"

namespace mayfly::agent::gateway {
namespace {

std::string read_secret_name(const base::Value& json) {
  const std::string& name = json.string();
  const auto may_start = [](char c) {
    return (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || c == '_';
  };
  const auto may_follow = [&](char c) { return may_start(c) || (c >= '0' && c <= '9'); };
  if (name.empty() || name.size() > Secret::kMaxNameBytes || !may_start(name.front()) ||
      !std::ranges::all_of(name, may_follow)) {
    json.reject(fmt::format(
        "must be a variable's name: up to {} letters, digits and underscores, with no digit first",
        Secret::kMaxNameBytes));
  }
  return name;
}

std::string read_secret_value(const base::Value& json) {
  std::string value = json.string();
  // A value that was read from a file usually has a line's end.
  value.erase(value.find_last_not_of("\r\n") + 1);
  if (value.empty() || value.size() > Secret::kMaxValueBytes) {
    json.reject(fmt::format("must have 1 to {} bytes", Secret::kMaxValueBytes));
  }
  if (std::ranges::any_of(value, [](unsigned char c) { return c < ' ' || c == 0x7f; })) {
    json.reject("must have no line break or other control character, since it goes into a header");
  }
  return value;
}

Rule read_secret_host(const base::Value& json) {
  const std::string& text = json.string();
  Rule rule;
  try {
    rule = Rule::parse(text);
  } catch (const base::Error& error) {
    json.reject(fmt::format("is not a host: {}", error.what()));
  }
  if (rule.kind != Rule::Kind::kName && rule.kind != Rule::Kind::kNamesBelow) {
    json.reject("must be a name such as api.example.com or *.example.com, not an address or \"*\"");
  }
  return rule;
}

Secret read_secret(const base::Value& json) {
  json.allow_only({"name", "value", "hosts"});
  Secret secret;
  secret.name = read_secret_name(json["name"]);
  secret.value = read_secret_value(json["value"]);
  const std::vector<base::Value> hosts = json["hosts"].items();
  if (hosts.empty() || hosts.size() > Secret::kMaxHosts) {
    json["hosts"].reject(fmt::format("must list 1 to {} hosts", Secret::kMaxHosts));
  }
  for (const base::Value& host : hosts) {
    secret.hosts.push_back(read_secret_host(host));
  }
  return secret;
}

}  // namespace

bool Secret::is_for(const Destination& destination) const {
  return std::ranges::any_of(hosts, [&](const Rule& rule) {
    return rule.covers(destination.host) && rule.covers_port(destination.port);
  });
}

std::string placeholder_for(std::string_view name) {
  return (std::string(kPlaceholderStart) + sha256(name)).substr(0, kPlaceholderSize);
}

Secrets read_secrets(const base::Value& json) {
  const std::vector<base::Value> items = json.items();
  if (items.size() > kMaxSecrets) {
    json.reject(fmt::format("must have at most {} entries", kMaxSecrets));
  }
  Secrets secrets;
  for (const base::Value& item : items) {
    Secret secret = read_secret(item);
    if (std::ranges::find(secrets, secret.name, &Secret::name) != secrets.end()) {
      item["name"].reject(fmt::format("repeats {}. Give it once, with all its hosts", secret.name));
    }
    secrets.push_back(std::move(secret));
  }
  return secrets;
}

base::Json describe(const Secrets& secrets) {
  base::Json list = base::Json::array();
  for (const Secret& secret : secrets) {
    list.push_back({{"name", secret.name}, {"hosts", to_json(secret.hosts)}});
  }
  return list;
}

std::string seal_secrets(const Secrets& secrets, Vault& vault, std::string_view owner) {
  base::Json list = describe(secrets);
  for (std::size_t i = 0; i < secrets.size(); ++i) {
    list[i]["value"] = secrets[i].value;
  }
  return vault.seal_text(base::to_cbor(list), owner);
}

Secrets unseal_secrets(std::string_view sealed, Vault& vault, std::string_view owner) {
  return read_secrets(
      base::Value::parse_cbor(vault.open_text(sealed, owner), "the stored secrets"));
}

}  // namespace mayfly::agent::gateway
