// The templates that tenants have built. A tenant can see only its own.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/runtime/quotas.h"
#include "agent/store/layer_stack.h"
#include "agent/store/store.h"
#include "base/time.h"

namespace mayfly::agent {

struct TenantTemplate {
  std::string tenant;
  base::WallTime created_at;
  VmSpec spec;
  LayerStack stack;
};

class TenantTemplates {
 public:
  static constexpr const char* kKind = "own-template";

  static std::string record_id(const std::string& tenant, const std::string& name) {
    return tenant + "/" + name;
  }

  TenantTemplates(const Store& store, Store::Commit commit, Files& files, Quotas& quotas);

  // The pointers that these two return are valid until the next co_await.

  /// Null if there is none.
  const TenantTemplate* find(const std::string& tenant, const std::string& name) const;
  /// In order of name.
  std::vector<const TenantTemplate*> list(const std::string& tenant) const;

  /// The tenants that have, or have had, a template.
  std::vector<std::string> tenants() const;

  /// Replaces any template with the same name.
  Task<> put(TenantTemplate built);
  Task<> remove(std::string tenant, std::string name);

  /// Applies a change that any host of the fleet has made. `record` is null for a removal. Returns
  /// the name of the state file of what it replaces, if anything.
  std::string follow(const std::string& id, const base::Value* record);

 private:
  struct Entry {
    TenantTemplate built;
    Quotas::Share share;
  };

  Store::Commit commit_;
  Files& files_;
  Quotas& quotas_;
  std::map<std::string, std::map<std::string, Entry>> by_tenant_;
  AsyncMutex mutex_;
};

}  // namespace mayfly::agent
