#include "agent/runtime/final_save.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file.h"

namespace mayfly::agent {

FileRef file_of_run(Files& files, const std::string& tenant, const std::string& run,
                    std::uint64_t save, const char* part) {
  return files.claim(fmt::format("{}/{}-{}.{}", kLayersFolder, run, save, part), tenant);
}

FileRef FinalSave::claim(const char* part) const {
  return files_.claim(fmt::format("{}/{}-final.{}", kLayersFolder, run_, part), tenant_);
}

void FinalSave::create_files(protocol::control::Outlive& outlive) const {
  outlive.final_save = {.state = state_->create(), .memory_layer = memory_->create(), .diff = true};
  // The guest never runs again, so nothing is written to this one.
  outlive.final_save.next_private_layers.emplace_back(
      base::check(::memfd_create("disk", MFD_CLOEXEC), "cannot make a file in memory"));
  outlive.receipt = receipt_->create();
}

std::optional<FinalSave::Made> FinalSave::find(LayerStack stack, std::uint64_t saves) const {
  struct stat receipt{};
  std::uint64_t count = 0;
  if (::stat(receipt_->path().c_str(), &receipt) == 0 && receipt.st_size == sizeof(count)) {
    base::read_at(receipt_->open(), 0, base::writable_bytes_of(count), "a save's receipt");
  }
  if (count == 0) {
    return std::nullopt;
  }
  if (count <= saves || count - saves > kMaxUnrecordedSaves) {
    base::fail(base::ErrorKind::kCorrupt, "its VMM has not made the saves that are on record");
  }
  stack.state = state_;
  std::vector<FileRef> added = {state_};
  while (++saves <= count) {
    const bool is_final = saves == count;
    stack.memory.push_back(is_final ? memory_
                                    : file_of_run(files_, tenant_, run_, saves, kMemoryFile));
    stack.disk.push_back(file_of_run(files_, tenant_, run_, saves, kDiskFile));
    added.insert(added.end(), {stack.memory.back(), stack.disk.back()});
  }
  for (const FileRef& file : added) {
    if (!files_.is_sealed(*file)) {
      base::fail(base::ErrorKind::kCorrupt, "its VMM kept a saved file open for writing");
    }
    file->measure();
  }
  stack.digest = digest_of_state(stack.state->open());
  return Made{std::move(stack), count, base::WallTime(std::chrono::seconds(receipt.st_mtime))};
}

}  // namespace mayfly::agent
