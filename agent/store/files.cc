#include "agent/store/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "agent/async/time_slice.h"
#include "agent/store/full_disk.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "snapshot/layer.h"

namespace mayfly::agent {
namespace {

constexpr std::uint64_t kBlockSize = 512;
constexpr std::size_t kScratchFiles = 32;

/// After this long a layer has probably left the page cache, and will be read from the disk again.
constexpr std::chrono::hours kColdAfter{1};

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
    files_.remove(name_);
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
  try {
    return base::open_file(path(), O_RDWR | O_CREAT | O_EXCL);
  } catch (const base::Error& error) {
    throw naming_full_disk(error);
  }
}

void StoredFile::link(const base::Fd& nameless) const {
  // AT_EMPTY_PATH would need a capability.
  const std::string source = fmt::format("/proc/self/fd/{}", nameless.get());
  try {
    base::check(::linkat(AT_FDCWD, source.c_str(), AT_FDCWD, path().c_str(), AT_SYMLINK_FOLLOW),
                "cannot make {} in the state folder", name_);
  } catch (const base::Error& error) {
    throw naming_full_disk(error);
  }
}

void StoredFile::measure() {
  struct stat status{};
  const bool is_elsewhere = ::stat(path().c_str(), &status) < 0 && files_.remote_sizer_;
  const std::uint64_t now =
      is_elsewhere ? files_.remote_sizer_(name_) : status.st_blocks * kBlockSize;
  files_.bytes_by_tenant_[tenant_] += now - std::exchange(bytes_, now);
}

FileStamp StoredFile::stamp() const { return stamp_of(path(), !name_.starts_with(kLayersFolder)); }

void StoredFile::note_verified() {
  verified_as_ = stamp();
  verified_until_ = Clock::now() + kColdAfter;
}

bool StoredFile::is_verified() {
  const Clock::time_point now = Clock::now();
  if (now > verified_until_ || verified_as_ != stamp()) {
    return false;
  }
  verified_until_ = std::max(verified_until_, now + kColdAfter);
  return true;
}

Task<> StoredFile::verify() {
  const AsyncMutex::Lock lock = co_await verifying_.lock();
  if (is_verified()) {
    co_return;
  }
  // For a missing file, this throws the clearer error.
  open();
  const FileStamp before = stamp();
  image_checksum_ = co_await verify_layer(files_.checksummer_, path(), name_);
  verified_as_ = before;
  verified_until_ =
      name_.starts_with(kLayersFolder) ? Clock::now() + kColdAfter : Clock::time_point::max();
}

Task<> StoredFile::verify_as_image_of(const StoredFile& layer) {
  const std::optional<std::uint64_t> stored = layer.image_checksum_;
  if (!stored) {
    co_return;
  }
  const AsyncMutex::Lock lock = co_await verifying_.lock();
  if (is_verified()) {
    co_return;
  }
  const std::uint64_t size = base::file_size(open(), name_);
  const FileStamp before = stamp();
  const std::uint64_t found = co_await files_.checksummer_(path(), size);
  if (found != 0) {
    snapshot::compare_checksums(*stored, found, name_);
  }
  verified_as_ = before;
  verified_until_ = Clock::time_point::max();
}

Files::Files(Path state_folder, Checksummer checksummer)
    : folder_(std::move(state_folder)), checksummer_(std::move(checksummer)) {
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
    // A removal that came later would take the new file of that name.
    finish_removal(name);
    claimed_[name] = file = std::make_shared<StoredFile>(*this, name, tenant);
  }
  return file;
}

base::Fd Files::make_scratch() const {
  return base::open_file(folder_ / kLayersFolder, O_TMPFILE | O_RDWR);
}

base::Fd Files::take_scratch() {
  std::unique_lock lock(scratch_mutex_);
  if (!is_restocking_) {
    creator_.post([this] { restock(); });
    is_restocking_ = true;
  }
  if (scratch_.empty()) {
    lock.unlock();
    return make_scratch();
  }
  base::Fd file = std::move(scratch_.back());
  scratch_.pop_back();
  return file;
}

void Files::restock() {
  std::unique_lock lock(scratch_mutex_);
  try {
    while (scratch_.size() < kScratchFiles) {
      lock.unlock();
      base::Fd file = make_scratch();
      lock.lock();
      scratch_.push_back(std::move(file));
    }
  } catch (const base::Error&) {
    // take_scratch() meets the same failure when none are left, and can report it.
    lock.lock();
  }
  is_restocking_ = false;
}

Task<> Files::sweep() {
  TimeSlice slice;
  for (const char* folder : {kLayersFolder, kTemplatesFolder}) {
    for (const Path& file : std::filesystem::directory_iterator(folder_ / folder)) {
      if (!claimed_.contains(folder / file.filename())) {
        remove(folder / file.filename());
      }
      co_await slice.pause_if_due();
    }
  }
}

void Files::remove(const std::string& name) {
  {
    const std::scoped_lock lock(removals_mutex_);
    removals_.try_emplace(name, std::make_shared<std::once_flag>());
  }
  remover_.post([this, name] {
    // Freeing a large file takes long, and waits for this descriptor, so that claim() need not.
    const base::Fd last(::open((folder_ / name).c_str(), O_PATH | O_CLOEXEC));
    finish_removal(name);
  });
}

/// Does nothing unless the name is about to be unlinked. Either thread may get here first.
void Files::finish_removal(const std::string& name) {
  std::unique_lock lock(removals_mutex_);
  const auto found = removals_.find(name);
  if (found == removals_.end()) {
    return;
  }
  const std::shared_ptr<std::once_flag> once = found->second;
  lock.unlock();
  std::call_once(*once, [&] {
    ::unlink((folder_ / name).c_str());
    lock.lock();
    removals_.erase(name);
    lock.unlock();
  });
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
  return bytes_by_tenant_.contains(tenant) ? bytes_by_tenant_.at(tenant) : 0;
}

std::uint64_t Files::total_bytes() const {
  const auto bytes = std::views::values(bytes_by_tenant_);
  return std::accumulate(bytes.begin(), bytes.end(), std::uint64_t{0});
}

std::size_t Files::layer_count() const {
  return std::distance(std::filesystem::directory_iterator(folder_ / kLayersFolder), {});
}

}  // namespace mayfly::agent
