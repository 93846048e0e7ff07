#include "agent/templates/kept_templates.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "agent/net/digest.h"

namespace mayfly::agent {

KeptTemplates::KeptTemplates(Store& store, Files& files, FileJobs file_jobs)
    : store_(store), files_(files), file_jobs_(std::move(file_jobs)) {
  for (const base::Value& record : store_.load(kKind)) {
    kept_[record["id"].string()] = read_stack(record["stack"], files_, "");
  }
}

Task<LayerStack> KeptTemplates::get(const Template& source) {
  const std::string id = source.definition.id();
  if (kept_[id].digest != source.files->digest) {
    const AsyncMutex::Lock lock = co_await mutex_.lock();
    if (kept_[id].digest != source.files->digest) {
      co_await uninterrupted(keep(source, id));
    }
  }
  LayerStack stack = kept_[id];
  try {
    co_await verify_stack(stack);
  } catch (const base::Error& error) {
    if (error.kind() == base::ErrorKind::kCorrupt) {
      // The next use then keeps the template again.
      kept_[id].digest.clear();
      // The image is verified last, and keep() would leave one that exists alone.
      if (stack.memory[0]->is_verified() && stack.disk[0]->is_verified()) {
        ::unlink(stack.image->path().c_str());
      }
    }
    throw;
  }
  co_return stack;
}

Task<> KeptTemplates::keep(const Template& source, const std::string& id) {
  const auto claim = [&](const std::string& origin, const char* part) {
    return files_.claim(
        fmt::format("{}/{}.{}", kTemplatesFolder, sha256(origin).substr(0, 32), part), "");
  };
  LayerStack stack{.digest = source.files->digest,
                   .state = claim(source.files->digest, kStateFile),
                   .image = claim(source.image_id, "image"),
                   .memory = {claim(source.files->digest, kMemoryFile)},
                   .disk = {claim(source.files->digest, kDiskFile)}};
  const std::map<FileRef, Path> origins = {{stack.state, source.snapshot_folder / kStateFile},
                                           {stack.image, source.image_file},
                                           {stack.memory[0], source.snapshot_folder / kMemoryFile},
                                           {stack.disk[0], source.snapshot_folder / kDiskFile}};
  for (const auto& [file, cached] : origins) {
    const FileRef draft = files_.claim(file->name() + ".draft", "");
    co_await file_jobs_.copy(cached, file->path());
    file->measure();
  }
  Store::Change change{kKind, id, base::to_json_text({{"id", id}, {"stack", to_json(stack)}})};
  co_await store_.commit(std::move(change));
  kept_[id] = std::move(stack);
}

}  // namespace mayfly::agent
