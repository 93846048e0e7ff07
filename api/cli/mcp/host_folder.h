// A shared folder on this machine. Whatever a path says, nothing outside it is read or written.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "api/cli/draft_file.h"
#include "base/units.h"

namespace mayfly::api::cli {

/// Enough of an entry to tell that it has changed.
struct Stamp {
  enum class Kind : std::uint8_t { kMissing, kFile, kFolder, kOther };

  Kind kind = Kind::kMissing;
  /// These three are a file's. The time is in nanoseconds since 1970.
  std::uint64_t size = 0;
  std::uint64_t modified = 0;
  bool is_executable = false;

  bool operator==(const Stamp&) const = default;
};

/// By relative path.
using Stamps = std::map<std::string, Stamp>;

/// Whether git would run what is written there, the next time that the user calls it.
bool steers_git(const std::string& path, Stamp::Kind kind);

class HostFolder {
 public:
  static constexpr std::size_t kMaxEntries = 100'000;
  static constexpr std::uint64_t kMaxBytes = 2 * base::kGiB;

  explicit HostFolder(std::string path);

  /// Files and folders that can be read, and whose names are UTF-8. Throws past the limits.
  Stamps scan() const;

  // A path is relative. One that leads through a link, or out of the folder, throws.

  Stamp stamp_of(const std::string& path) const;
  base::Fd open(const std::string& path) const;
  void make_folder(const std::string& path) const;

  /// A file that is replaced keeps its mode, but for being executable or not.
  void write(const std::string& path, bool is_executable,
             const std::function<void(DraftFile&)>& fill) const;

  /// A folder only if it is empty.
  void remove(const std::string& path, Stamp::Kind kind) const;

 private:
  base::Fd parent_of(const std::string& path, bool make) const;

  std::string path_;
  base::Fd root_;
};

}  // namespace mayfly::api::cli
