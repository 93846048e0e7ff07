// Hands out the built-in templates. Each is built and baked on first use, once however many calls
// are waiting.
#pragma once

#include <exception>
#include <map>
#include <memory>
#include <string>

#include "agent/async/task_group.h"
#include "agent/runtime/runtime.h"
#include "agent/templates/recipes.h"
#include "agent/templates/template.h"

namespace mayfly::agent {

/// Where baked templates are kept.
Path snapshots_folder();

class Templates {
 public:
  Templates(Builder builder, Checksummer checksummer, Runtime& runtime, TaskGroup& background);

  const std::vector<Definition>& catalog() const { return catalog_; }

  bool has(const std::string& name) const;
  /// Only for a name for which has() is true.
  const Definition& find(const std::string& name) const;

  /// The kernel and the initrd that every template boots.
  Task<TemplateFiles> boot_files();

  /// The work goes on if the caller gives up. Throws kCorrupt for a snapshot that is damaged, and
  /// the next use then bakes a new one.
  Task<std::shared_ptr<const Template>> get(Definition definition, Progress progress);

  /// Removes a snapshot that turned out to be damaged, so that the next use bakes a new one.
  void discard(const Template& damaged);

 private:
  struct Preparation {
    std::string status;
    std::shared_ptr<const Template> ready;
    std::exception_ptr failure;
    Signal changed;
  };

  Task<> prepare(Definition definition, std::shared_ptr<Preparation> preparation);
  Task<Template> load(const Definition& definition, Progress progress);
  Task<> verify(const Path& snapshot, const base::Fd& state);

  std::vector<Definition> catalog_;
  std::map<std::string, std::shared_ptr<Preparation>> preparations_;
  Builder builder_;
  Checksummer checksummer_;
  Runtime& runtime_;
  TaskGroup& background_;
};

}  // namespace mayfly::agent
