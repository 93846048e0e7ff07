#include "vmm/verifier.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
#include "snapshot/checksum.h"
#include "snapshot/layer.h"

namespace mayfly::vmm {
namespace {

constexpr const char* kMarkAttribute = "user.mayfly.verified";

bool has_mark(const base::Fd& file, const std::string& mark) {
  std::string found(mark.size(), '\0');
  return ::fgetxattr(file.get(), kMarkAttribute, found.data(), found.size()) > 0 && found == mark;
}

void set_mark(const base::Fd& file, const std::string& mark) {
  ::fsetxattr(file.get(), kMarkAttribute, mark.data(), mark.size(), 0);
}

}  // namespace

Verifier Verifier::for_this_boot() {
  Verifier verifier;
  if (const base::Fd file{::open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC)}) {
    verifier.boot_id_ = base::read_all(file.get(), base::kPageSize, "the host's boot id");
  }
  return verifier;
}

void Verifier::verify_layer(const base::Fd& layer, std::string_view what) const {
  if (const snapshot::Checksums stored = snapshot::read_checksums(layer, what); stored.data) {
    verify(layer, stored.data_size, *stored.data, what);
  }
}

void Verifier::verify_image(const base::Fd& image, const base::Fd& oldest_layer,
                            std::string_view what) const {
  if (const auto stored = snapshot::read_checksums(oldest_layer, what).image) {
    verify(image, base::file_size(image, what), *stored, what);
  }
}

void Verifier::trust(const base::Fd& layer, std::string_view what) const {
  set_mark(layer, mark_for(layer, snapshot::read_checksums(layer, what).data.value_or(0), what));
}

void Verifier::verify(const base::Fd& file, std::uint64_t size, std::uint64_t checksum,
                      std::string_view what) const {
  // Made first, so that it does not vouch for a change that comes during the reading.
  const std::string mark = mark_for(file, checksum, what);
  if (boot_id_.empty() || !has_mark(file, mark)) {
    snapshot::compare_checksums(checksum, snapshot::checksum_file(file, size, what), what);
    set_mark(file, mark);
  }
}

/// Setting a mark moves the change time, so the time of the last write has to do. The inode keeps a
/// copy of the file from inheriting it.
std::string Verifier::mark_for(const base::Fd& file, std::uint64_t checksum,
                               std::string_view what) const {
  struct stat status{};
  base::check(::fstat(file.get(), &status), "cannot examine {}", what);
  const std::string facts =
      fmt::format("{} {} {} {} {}.{} {}", boot_id_, status.st_dev, status.st_ino, status.st_size,
                  status.st_mtim.tv_sec, status.st_mtim.tv_nsec, checksum);
  return fmt::format("{:016x}", snapshot::checksum(std::as_bytes(std::span(facts))));
}

}  // namespace mayfly::vmm
