// A shared folder on this machine. Whatever a path says, nothing outside it is read or written.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "api/cli/temporary_file.h"
#include "api/cli/uploads.h"
#include "base/units.h"

namespace mayfly::api::cli {

/// Enough of an entry to tell that it has changed.
struct Stamp {
  enum class Kind : std::uint8_t { kMissing, kFile, kFolder, kLink, kOther };

  Kind kind = Kind::kMissing;
  /// These three are a file's. The time is in nanoseconds since 1970.
  std::uint64_t size = 0;
  std::uint64_t modified = 0;
  bool is_executable = false;
  /// A link's own text.
  std::string target;

  bool operator==(const Stamp&) const = default;
};

/// By relative path.
using Stamps = std::map<std::string, Stamp>;

class HostFolder {
 public:
  static constexpr std::size_t kMaxEntries = 100'000;
  static constexpr std::uint64_t kMaxBytes = 2 * base::kGiB;

  explicit HostFolder(std::string path);

  struct Scan {
    Stamps stamps;
    /// Each is a path and, in brackets, the reason.
    std::vector<std::string> left_out;
  };

  /// Files, folders and links that can be read, and whose names are UTF-8. Throws past the limits.
  Scan scan(const Exclusions& exclusions) const;

  // A path is relative. One that leads through a link, or out of the folder, throws.

  Stamp stamp_of(const std::string& path) const;
  base::Fd open(const std::string& path) const;
  void make_folder(const std::string& path) const;

  /// Whether version control would run what is written there, the next time that the user calls it.
  bool is_obeyed(const std::string& path, Stamp::Kind kind) const;
  bool would_start_repository(const std::string& path, const TemporaryFile& file) const;

  /// Replaces a file or a link. Throws for a link that leads out, or into a version-control folder.
  void make_link(const std::string& path, const std::string& target) const;

  /// A file that is replaced keeps its mode, but for being executable or not.
  void write(const std::string& path, bool is_executable,
             const std::function<void(TemporaryFile&)>& fill) const;

  /// A folder only if it is empty.
  void remove(const std::string& path, Stamp::Kind kind) const;

 private:
  bool leads_out(const std::string& path, const std::string& target) const;
  std::string why_left_out(const std::string& path, const Stamp& stamp) const;
  base::Fd parent_of(const std::string& path, bool make) const;

  std::string path_;
  base::Fd root_;
};

}  // namespace mayfly::api::cli
