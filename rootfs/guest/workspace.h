// Files on their way into the guest, and the artifacts on their way out.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/fd.h"
#include "rootfs/guest/connection.h"

namespace mayfly::rootfs {

inline constexpr std::string_view kDiskIsFull = "the sandbox's disk is full";

bool disk_is_full();

/// Makes /workspace our working folder again, in case code has removed or replaced it.
void return_to_workspace();

/// A file being written. Errors name it, and blame the request where they should.
class InputFile {
 public:
  /// Makes its parent folders. The flags are added to those that it is opened with.
  explicit InputFile(const protocol::guest::File& file, int flags = 0);

  void append(std::string_view bytes);

  /// File times move in ticks of 10 ms, so code that rewrote the file at once could leave them as
  /// they are. This dates it back, so that any write shows.
  void finish();

 private:
  [[noreturn]] void fail() const;

  std::string path_;
  base::Fd file_;
};

/// The regular files under a folder at one moment. Links are not followed.
class Survey {
 public:
  explicit Survey(const std::string& folder);

  /// Relative paths of the files that are new or changed, in order.
  std::vector<std::string> changed_since(const Survey& earlier) const;

  /// Whether it missed something: a path too long to open, or files past its limit.
  bool partial() const { return partial_; }

 private:
  struct Version {
    std::uint64_t inode;
    std::int64_t size;
    std::int64_t modified;
    std::int64_t changed;

    bool operator==(const Version&) const = default;
  };

  std::map<std::string, Version> files_;
  bool partial_ = false;
};

/// Sends File and Data, unless what is at `path` is no longer a regular file.
void send_artifact(Connection& agent, const std::string& folder, const std::string& path);

/// The same for each file of /workspace that has changed between two surveys.
void send_artifacts(Connection& agent, const Survey& after, const Survey& before);

}  // namespace mayfly::rootfs
