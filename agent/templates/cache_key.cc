#include "agent/templates/cache_key.h"

#include <xxhash.h>

#include <set>

#include <fmt/core.h>

#include "base/file.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

/// The inputs are our own files, so the hash need not resist an attacker. SHA-256 of the VMM would
/// add a noticeable time to each start in the emulated host.
std::string digest(std::string_view bytes) {
  return fmt::format("{:016x}", XXH64(bytes.data(), bytes.size(), 0));
}

}  // namespace

CacheKey& CacheKey::add(std::string_view text) {
  digests_ += digest(text);
  return *this;
}

CacheKey& CacheKey::add_file(const Path& file) { return add(base::read_file(file, base::kGiB)); }

CacheKey& CacheKey::add_folder(const Path& folder) {
  const std::set<Path> sorted(std::filesystem::directory_iterator(folder), {});
  for (const Path& file : sorted) {
    if (std::filesystem::is_regular_file(file)) {
      add(file.filename().string()).add_file(file);
    }
  }
  return *this;
}

std::string CacheKey::name(std::string_view label) const {
  return fmt::format("{}-{}", label, digest(digests_));
}

}  // namespace mayfly::agent
