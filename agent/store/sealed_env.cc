#include "agent/store/sealed_env.h"

#include <algorithm>
#include <vector>

#include <nlohmann/json.hpp>

#include "agent/async/log.h"
#include "agent/store/vault.h"
#include "base/error.h"

namespace mayfly::agent {
namespace {

/// `Json` is base::Json, const or not.
template <typename Json>
std::vector<Json*> envs_in(Json& record) {
  std::vector<Json*> found;
  if (record.contains("env")) {
    found.push_back(&record.at("env"));
  }
  for (const char* part : {"heritage", "model"}) {
    if (record.contains(part)) {
      std::ranges::copy(envs_in(record.at(part)), std::back_inserter(found));
    }
  }
  return found;
}

bool is_clear_env(const base::Json* env) { return env->is_object() && !env->empty(); }

}  // namespace

std::string seal_env(std::string_view json, Vault& vault, std::string_view owner) {
  // A record that has no variables is not even parsed.
  if (!json.contains(R"("env":{")")) {
    return std::string(json);
  }
  base::Json record = base::Value::parse_json(json, "a record").json();
  for (base::Json* env : envs_in(record)) {
    if (is_clear_env(env)) {
      *env = vault.seal_text(base::to_json_text(*env), owner);
    }
  }
  return base::to_json_text(record);
}

base::Value open_env(base::Value stored, Vault& vault, std::string_view owner) {
  if (!has_sealed_env(stored)) {
    return stored;
  }
  base::Json record = stored.json();
  for (base::Json* env : envs_in(record)) {
    try {
      if (env->is_string()) {
        const std::string text = vault.open_text(env->get<std::string>(), owner);
        *env = base::Value::parse_json(text, "the stored variables").json();
      }
    } catch (const base::Error& error) {
      log_warning(fmt::format("{} goes on without its variables: {}", owner, error.what()));
      *env = base::Json::object();
    }
  }
  return base::Value::parse_json(base::to_json_text(record), owner);
}

bool has_sealed_env(const base::Value& stored) {
  return std::ranges::any_of(envs_in(stored.json()), &base::Json::is_string);
}

bool has_clear_env(const base::Value& stored) {
  return std::ranges::any_of(envs_in(stored.json()), is_clear_env);
}

}  // namespace mayfly::agent
