#include "agent/hosting/lasting_labels.h"

#include <map>
#include <set>

#include <nlohmann/json.hpp>

#include "agent/net/digest.h"
#include "agent/sandbox/sandboxes.h"

namespace mayfly::agent::hosting {
namespace {

constexpr std::size_t kKeyDigits = 20;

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

std::string label_in(const SandboxRecord& record, const std::string& name) {
  const auto found = record.metadata.find(name);
  return found == record.metadata.end() ? "" : found->second;
}

bool is_lasting(const SandboxRecord& record) {
  return record.metadata.contains(kKeyLabel) && !record.metadata.contains(kParentLabel);
}

std::string lasting_key(const Spec& spec) {
  // Whatever the operator changes, a named server is still the same one.
  const base::Json identity = spec.name.empty() ? identity_of(spec) : base::Json(spec.name);
  return sha256(base::to_json_text(identity)).substr(0, kKeyDigits);
}

}  // namespace mayfly::agent::hosting
