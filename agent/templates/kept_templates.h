// Copies built-in templates into the state folder, so that sandboxes do not depend on the cache.
#pragma once

#include <map>
#include <string>

#include "agent/store/keep.h"
#include "agent/store/stack.h"
#include "agent/store/store.h"
#include "agent/templates/template.h"

namespace mayfly::agent {

/// The newest bake of each template is kept, even if no sandbox uses it.
class KeptTemplates {
 public:
  KeptTemplates(Store& store, Files& files, Keeper keeper);

  /// Throws kCorrupt if its files are damaged.
  Task<Stack> get(const Template& source);

 private:
  Task<> keep(const Template& source, const std::string& id);
  void forget_damaged(const Stack& stack, const std::string& id);

  Store& store_;
  Files& files_;
  Keeper keeper_;
  std::map<std::string, Stack> kept_;
  AsyncMutex mutex_;
};

}  // namespace mayfly::agent
