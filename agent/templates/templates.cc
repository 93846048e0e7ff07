#include "agent/templates/templates.h"

#include <sys/utsname.h>

#include "agent/async/log.h"
#include "agent/async/worker.h"
#include "agent/config/host.h"
#include "agent/store/layer_stack.h"
#include "agent/templates/bake.h"
#include "agent/templates/pruning.h"
#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "snapshot/state.h"

namespace mayfly::agent {
namespace {

Task<> report_status(std::string line, std::string& status, Signal& changed) {
  log_info(line);
  status = std::move(line);
  changed.notify();
  co_return;
}

/// The host's kernel is among the inputs, since it decides which CPU features a guest is offered.
Path snapshot_folder_of(const Definition& definition, const std::vector<Path>& files) {
  std::vector<std::string> inputs;
  for (const Path& file : files) {
    inputs.push_back(base::read_file(file, base::kGiB));
  }
  utsname host{};
  ::uname(&host);
  inputs.insert(inputs.end(), {kKernelCommandLine, cpu_identity(), host.release});
  return snapshots_folder() / cache_name(definition.id(), inputs);
}

TemplateFiles open_boot_files(const Path& kernel_folder, const Path& initrd) {
  return {.kernel = base::open_file(kernel_folder / "vmlinux"), .initrd = base::open_file(initrd)};
}

bool is_whole(const Path& snapshot) {
  return exists(snapshot / kStateFile) && exists(snapshot / kMemoryFile) &&
         exists(snapshot / kDiskFile);
}

std::array<FileStamp, 3> stamps_of(const TemplateFiles& files) {
  return {stamp_of_shared(files.image), stamp_of_shared(files.memory),
          stamp_of_shared(files.disk.at(0))};
}

/// Makes source.snapshot_folder, whole or not at all. If another agent finishes first, its snapshot
/// is kept.
Task<> bake_into_cache(const Template& source, Runtime& runtime, const Checksummer& checksummer,
                       const Progress& progress) {
  const DraftFolder draft(
      fmt::format("{}{}{}", source.snapshot_folder.string(), kDraftMark, base::random_hex(6)));
  for (const Path& other : std::filesystem::directory_iterator(draft.path().parent_path())) {
    std::error_code gone;
    if (other.filename().string().contains(kDraftMark) && is_abandoned_bake(other)) {
      remove_all(other, gone);
    }
  }

  BakeJob job{.spec = source.spec,
              .files = {.kernel = source.files->kernel.duplicate(),
                        .initrd = source.files->initrd.duplicate(),
                        .image = source.files->image.duplicate()},
              .prepare = {.preload = source.definition.preload},
              .disk = draft.path() / kDiskFile,
              .state = draft.path() / kStateFile,
              .memory = draft.path() / kMemoryFile,
              .image_checksum = recorded_checksum(source.image_file)};
  co_await bake(std::move(job), runtime, checksummer, progress);

  std::error_code error;
  rename(draft.path(), source.snapshot_folder, error);
  if (error && !exists(source.snapshot_folder / kStateFile)) {
    base::fail(base::ErrorKind::kSystem, "cannot store the snapshot {}: {}",
               source.snapshot_folder.string(), base::describe_errno(error.value()));
  }
}

}  // namespace

Task<std::shared_ptr<const Template>> Templates::get(Definition definition, Progress progress) {
  std::shared_ptr<Preparation> preparation = preparations_[definition.id()];
  if (preparation && preparation->ready &&
      preparation->ready->stamps != stamps_of(*preparation->ready->files)) {
    runtime_.pool().forget(preparation->ready->files->digest);
    preparation.reset();
  }
  if (!preparation || preparation->failure) {
    preparation = preparations_[definition.id()] = std::make_shared<Preparation>();
    background_.start(prepare(definition, preparation));
  }

  std::string reported;
  while (!preparation->ready) {
    if (preparation->failure) {
      std::rethrow_exception(preparation->failure);
    }
    if (reported == preparation->status) {
      co_await preparation->changed.wait();
    } else {
      reported = preparation->status;
      co_await progress(reported);
    }
  }
  co_return preparation->ready;
}

void Templates::discard(const Template& damaged) {
  // Several calls may have met the same damage, and a later one must not remove the new snapshot.
  const auto found = preparations_.find(damaged.definition.id());
  if (found != preparations_.end() && found->second->ready.get() == &damaged) {
    runtime_.pool().forget(damaged.files->digest);
    preparations_.erase(found);
    remove_all(damaged.snapshot_folder);
  }
}

bool Templates::has(const std::string& name) const {
  return std::ranges::count(catalog_, base::fold(name), &Definition::name) > 0;
}

const Definition& Templates::find(const std::string& name) const {
  return catalog_.at(std::ranges::find(catalog_, base::fold(name), &Definition::name) -
                     catalog_.begin());
}

Task<TemplateFiles> Templates::boot_files() {
  const Progress progress = quietly;
  const Path kernel = co_await builder_(guest_kernel_recipe(), progress);
  co_return open_boot_files(kernel, runtime_.spawner().initrd());
}

Task<> Templates::prepare(Definition definition, std::shared_ptr<Preparation> preparation) {
  const Progress progress = [&](std::string line) {
    return report_status(std::move(line), preparation->status, preparation->changed);
  };
  try {
    Template loaded = co_await load(definition, progress);
    preparation->ready = std::make_shared<const Template>(std::move(loaded));
  } catch (...) {
    preparation->failure = std::current_exception();
  }
  preparation->changed.notify();
}

Task<Template> Templates::load(const Definition& definition, Progress progress) {
  const Path kernel = co_await builder_(guest_kernel_recipe(), progress);
  const Path image = co_await builder_(image_recipe(definition.name), progress);
  const Path initrd = runtime_.spawner().initrd();

  // The image's recipe holds the definition, so the image's id stands for that too.
  const std::vector inputs = {kernel / "id", image / "id", initrd, runtime_.spawner().program()};
  Path snapshot;
  const auto hash_inputs = [&] { snapshot = snapshot_folder_of(definition, inputs); };
  co_await run_blocking(hash_inputs);
  mark_used(snapshot);

  const auto files = std::make_shared<TemplateFiles>(open_boot_files(kernel, initrd));
  files->image = base::open_file(image / "image");
  Template loaded{.definition = definition,
                  .spec = {.template_name = definition.name,
                           .vcpus = definition.vcpus,
                           .memory_bytes = definition.memory_bytes,
                           .disk_bytes = file_size(image / "image"),
                           .preload = definition.preload},
                  .files = files,
                  .image_file = image / "image",
                  .image_id = base::read_file(image / "id", base::kPageSize),
                  .snapshot_folder = snapshot};
  if (exists(snapshot) && !is_whole(snapshot)) {
    remove_all(snapshot);
  }
  if (!exists(snapshot)) {
    co_await bake_into_cache(loaded, runtime_, checksummer_, progress);
  }
  files->state = base::open_file(snapshot / kStateFile);
  files->digest = digest_of_state(files->state);
  files->memory = base::open_file(snapshot / kMemoryFile);
  files->disk.push_back(base::open_file(snapshot / kDiskFile));
  loaded.spec.sources = {files->digest};
  loaded.stamps = stamps_of(*files);
  co_await verify(snapshot, files->state);
  co_return loaded;
}

/// The builder has verified the image.
Task<> Templates::verify(const Path& snapshot, const base::Fd& state) {
  try {
    snapshot::read_state(state);
    co_await verify_layer(checksummer_, snapshot / kMemoryFile, "its memory");
    co_await verify_layer(checksummer_, snapshot / kDiskFile, "its disk layer");
  } catch (const base::Error& error) {
    if (error.kind() != base::ErrorKind::kCorrupt) {
      throw;
    }
    remove_all(snapshot);
    base::fail(error.kind(), "cannot restore {}: {}. The next call will bake it again",
               snapshot.string(), error.what());
  }
}

}  // namespace mayfly::agent
