#include "agent/store/file_jobs.h"

#include <sys/stat.h>
#include <unistd.h>

#include <vector>

#include "agent/async/log.h"
#include "agent/async/worker.h"
#include "base/error.h"
#include "base/file.h"
#include "base/scope_exit.h"
#include "base/units.h"
#include "snapshot/checksum.h"
#include "snapshot/layer.h"

namespace mayfly::agent {
namespace {

FileStamp stamp_from(const struct stat& status, bool is_shared) {
  const auto nanoseconds = [](timespec time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; };
  return {.inode = status.st_ino,
          .size = status.st_size,
          .written_at = nanoseconds(status.st_mtim),
          .changed_at = is_shared ? 0 : nanoseconds(status.st_ctim)};
}

/// Some network file systems do not report holes. Gigabytes of zeros would then take minutes to
/// read, at every start.
bool hides_its_holes(const base::Fd& file) {
  constexpr off_t kStatBlock = 512;
  struct stat status{};
  base::check(::fstat(file.get(), &status), "cannot examine a stored file");
  return status.st_size - status.st_blocks * kStatBlock > off_t{1} << 30 &&
         ::lseek(file.get(), 0, SEEK_HOLE) == status.st_size;
}

Task<snapshot::Checksums> stored_checksums(Path layer, std::string what) {
  snapshot::Checksums stored;
  const auto job = [&] { stored = snapshot::read_checksums(base::open_file(layer), what); };
  co_await run_blocking(job);
  co_return stored;
}

void copy_with_holes(const Path& from, const Path& to) {
  const base::Fd source = base::open_file(from);
  const base::Fd target = base::open_file(to, O_WRONLY | O_CREAT | O_EXCL);
  std::vector<std::byte> buffer(base::kMiB);
  off_t at = 0;
  while ((at = ::lseek(source.get(), at, SEEK_DATA)) >= 0) {
    const off_t hole =
        base::check(::lseek(source.get(), at, SEEK_HOLE), "cannot read {}", from.string());
    const auto bytes = std::span(buffer).first(std::min<std::size_t>(hole - at, buffer.size()));
    base::read_at(source, at, bytes, from.string());
    base::write_at(target, at, bytes, to.string());
    at += static_cast<off_t>(bytes.size());
  }
  if (errno != ENXIO) {
    base::fail_errno("cannot read {}", from.string());
  }
  const auto size = static_cast<off_t>(base::file_size(source, from.string()));
  base::check(::ftruncate(target.get(), size), "cannot write {}", to.string());
}

void sync(const Path& path) { base::sync_file(base::open_file(path), path.string()); }

void link_or_copy_now(const Path& source, const Path& target) {
  if (exists(target)) {
    return;
  }
  const Path draft = target.string() + ".draft";
  const base::ScopeExit tidy([&] { ::unlink(draft.c_str()); });
  ::unlink(draft.c_str());
  if (::link(source.c_str(), draft.c_str()) < 0) {
    copy_with_holes(source, draft);
  }
  sync(draft);
  rename(draft, target);
  sync(target.parent_path());
}

}  // namespace

Task<std::uint64_t> compute_checksum(Path file, std::uint64_t size) {
  std::uint64_t sum = 0;
  const auto job = [&] {
    const base::Fd opened = base::open_file(file);
    sum = hides_its_holes(opened) ? 0 : snapshot::checksum_file(opened, size, file.string());
  };
  co_await run_blocking(job);
  if (sum == 0 && size > 0) {
    log_warning(fmt::format("{} goes unchecked: its file system shows no holes", file.string()));
  }
  co_return sum;
}

Task<> store_checksums(const Checksummer& checksummer, Path layer,
                       std::optional<std::uint64_t> image) {
  const std::string what = layer.string();
  snapshot::Checksums checksums = co_await stored_checksums(layer, what);
  const std::uint64_t found = co_await checksummer(layer, checksums.data_size);
  if (found != 0) {
    checksums.data = found;
  }
  checksums.image = image;
  const auto job = [&] {
    const base::Fd file = base::open_file(layer, O_RDWR);
    snapshot::write_checksums(file, checksums, what);
    base::sync_file(file, what);
  };
  co_await run_blocking(job);
}

Task<std::optional<std::uint64_t>> verify_layer(const Checksummer& checksummer, Path layer,
                                                std::string what) {
  const snapshot::Checksums stored = co_await stored_checksums(layer, what);
  if (stored.data) {
    const std::uint64_t found = co_await checksummer(layer, stored.data_size);
    if (found != 0) {
      snapshot::compare_checksums(*stored.data, found, what);
    }
  }
  co_return stored.image;
}

FileStamp stamp_of(const Path& file, bool is_shared) {
  struct stat status{};
  return ::stat(file.c_str(), &status) == 0 ? stamp_from(status, is_shared) : FileStamp();
}

FileStamp stamp_of_shared(const base::Fd& file) {
  struct stat status{};
  return ::fstat(file.get(), &status) == 0 ? stamp_from(status, true) : FileStamp();
}

Task<> link_or_copy(Path source, Path target) {
  const auto job = [&] { link_or_copy_now(source, target); };
  co_await run_blocking(job);
}

}  // namespace mayfly::agent
