// Copies built-in templates into the state folder, so that sandboxes do not depend on the cache.
#pragma once

#include <map>
#include <string>

#include "agent/store/file_jobs.h"
#include "agent/store/layer_stack.h"
#include "agent/store/store.h"
#include "agent/templates/templates.h"

namespace mayfly::agent {

/// The newest bake of each template is kept, even if no sandbox uses it.
class KeptTemplates {
 public:
  KeptTemplates(Store& store, Files& files, FileJobs file_jobs);

  /// Throws kCorrupt if its files are damaged.
  Task<LayerStack> get(const Template& source);

 private:
  static constexpr const char* kKind = "template";

  Task<> keep(const Template& source, const std::string& id);

  Store& store_;
  Files& files_;
  FileJobs file_jobs_;
  std::map<std::string, LayerStack> kept_;
  AsyncMutex mutex_;
};

}  // namespace mayfly::agent
