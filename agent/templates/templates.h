// Hands out the built-in templates. Each is built and baked on first use, once however many calls
// are waiting.
#pragma once

#include <array>
#include <exception>
#include <map>
#include <memory>
#include <string>

#include "agent/async/task_group.h"
#include "agent/runtime/runtime.h"
#include "agent/store/file_jobs.h"
#include "agent/templates/catalog.h"
#include "agent/templates/recipes.h"

namespace mayfly::agent {

/// Where baked templates are kept.
inline Path snapshots_folder() { return cache_folder() / "snapshots"; }

/// A built-in template that is ready for use.
struct Template {
  Definition definition;
  VmSpec spec;
  /// They stay open, so clearing the cache does the template no harm.
  std::shared_ptr<const TemplateFiles> files;
  Path image_file;
  /// Differs from one build of the image to the next.
  std::string image_id;
  Path snapshot_folder;
  /// Of the image, the memory and the disk, from before they were verified.
  std::array<FileStamp, 3> stamps;
};

class Templates {
 public:
  Templates(Builder builder, Checksummer checksummer, Runtime& runtime, TaskGroup& background)
      : catalog_(read_catalog(runtime.spawner().catalog_folder())),
        builder_(std::move(builder)),
        checksummer_(std::move(checksummer)),
        runtime_(runtime),
        background_(background) {}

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
