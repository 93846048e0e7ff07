// The templates that tenants have built. To a tenant, those of the others do not exist.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/state/store.h"
#include "agent/storage/stack.h"
#include "agent/tenants/quotas.h"
#include "base/time.h"

namespace mayfly::agent {

struct OwnTemplate {
  std::string tenant;
  base::WallTime created_at;
  Model model;
  Stack stack;
};

class OwnTemplates {
 public:
  static constexpr const char* kKind = "own-template";
  static std::string record_id(const std::string& tenant, const std::string& name);

  OwnTemplates(Store& store, Files& files, Quotas& quotas);

  // What these two return is good until the next co_await.

  /// Null if there is none.
  const OwnTemplate* find(const std::string& tenant, const std::string& name) const;
  /// In order of name.
  std::vector<const OwnTemplate*> list(const std::string& tenant) const;

  /// Those that have, or have had, a template.
  std::vector<std::string> tenants() const;

  /// Takes the place of any with its name.
  Task<> put(OwnTemplate built);
  Task<> remove(std::string tenant, std::string name);

  /// Takes on a change that any host of the fleet has made. `record` is null for a removal. Returns
  /// the name of the state file of what it replaces, if anything.
  std::string follow(const std::string& id, const base::Value* record);

 private:
  struct Entry {
    OwnTemplate built;
    Quotas::Share share;
  };

  Store& store_;
  Files& files_;
  Quotas& quotas_;
  std::map<std::string, std::map<std::string, Entry>> by_tenant_;
  Turns turns_;
};

}  // namespace mayfly::agent
