#include "agent/storage/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::agent {
namespace {

constexpr std::uint64_t kBlockSize = 512;

/// The kernel grants a read lease only on a file that nobody has open for writing.
bool takes_lease(const base::Fd& file) { return ::fcntl(file.get(), F_SETLEASE, F_RDLCK) == 0; }

bool is_our_name(const Path& name) {
  const Path folder = name.parent_path();
  return (folder == kLayersFolder || folder == kTemplatesFolder) && name.has_filename() &&
         !name.filename().string().starts_with('.');
}

}  // namespace

StoredFile::StoredFile(Files& files, std::string name, std::string tenant)
    : files_(files), name_(std::move(name)), tenant_(std::move(tenant)) {
  measure();
}

StoredFile::~StoredFile() {
  files_.bytes_by_tenant_[tenant_] -= bytes_;
  files_.claimed_.erase(name_);
  if (files_.collecting_) {
    files_.remove(path());
  }
}

Path StoredFile::path() const { return files_.folder_ / name_; }

base::Fd StoredFile::open() const {
  base::Fd file(::open(path().c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) {
    base::fail(errno == ENOENT ? base::ErrorKind::kCorrupt : base::ErrorKind::kSystem,
               "cannot open {} in the state folder: {}", name_, base::describe_errno(errno));
  }
  return file;
}

base::Fd StoredFile::create() const {
  ::unlink(path().c_str());
  return base::open_file(path(), O_RDWR | O_CREAT | O_EXCL);
}

void StoredFile::measure() {
  struct stat status{};
  const bool is_elsewhere = ::stat(path().c_str(), &status) < 0 && files_.size_elsewhere_;
  const std::uint64_t now =
      is_elsewhere ? files_.size_elsewhere_(name_) : status.st_blocks * kBlockSize;
  files_.bytes_by_tenant_[tenant_] += now - std::exchange(bytes_, now);
}

Files::Files(Path state_folder) : folder_(std::move(state_folder)) {
  make_private_folder(folder_ / kLayersFolder);
  make_private_folder(folder_ / kTemplatesFolder);
  layers_ = base::open_file(folder_ / kLayersFolder);

  const Path trial = folder_ / kLayersFolder / "trial";
  const base::Fd file(::open(trial.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
  has_leases_ = takes_lease(file);
  ::unlink(trial.c_str());
}

FileRef Files::claim(const std::string& name, const std::string& tenant) {
  if (!is_our_name(name)) {
    base::fail(base::ErrorKind::kCorrupt, "a record names \"{}\", which is not a layer",
               base::printable(name));
  }
  FileRef file = claimed_[name].lock();
  if (!file) {
    claimed_[name] = file = std::make_shared<StoredFile>(*this, name, tenant);
  }
  return file;
}

void Files::sweep() {
  for (const char* folder : {kLayersFolder, kTemplatesFolder}) {
    for (const Path& file : std::filesystem::directory_iterator(folder_ / folder)) {
      if (!claimed_.contains(folder / file.filename())) {
        remove(file);
      }
    }
  }
}

/// Freeing a large file takes long, and happens when its last descriptor is closed.
void Files::remove(const Path& path) {
  base::Fd last(::open(path.c_str(), O_PATH | O_CLOEXEC));
  ::unlink(path.c_str());
  remover_.post([doomed = std::move(last)] {});
}

bool Files::is_sealed(const StoredFile& file) const {
  return !has_leases_ || takes_lease(file.open());
}

Task<> Files::sync() {
  const auto job = [this] {
    base::check(::fsync(layers_.get()), "cannot sync the layers' folder");
  };
  co_await syncer_.run(job);
}

std::uint64_t Files::bytes_of(const std::string& tenant) const {
  const auto found = bytes_by_tenant_.find(tenant);
  return found == bytes_by_tenant_.end() ? 0 : found->second;
}

std::uint64_t Files::total_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [tenant, bytes] : bytes_by_tenant_) {
    total += bytes;
  }
  return total;
}

std::size_t Files::layer_count() const {
  return std::distance(std::filesystem::directory_iterator(folder_ / kLayersFolder), {});
}

}  // namespace mayfly::agent
