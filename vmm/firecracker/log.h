// The log, and the kind of file that it shares with the metrics.
#pragma once

#include <optional>
#include <source_location>
#include <string>
#include <string_view>

#include "base/fd.h"
#include "vmm/firecracker/config.h"

namespace mayfly::vmm::firecracker {

/// A file or FIFO of whole lines. If its reader falls behind, lines are dropped: the VM never
/// waits.
class LineFile {
 public:
  explicit LineFile(const std::string& path);

  /// Returns whether the line was taken.
  bool write(std::string_view line);

 private:
  bool flush();

  base::Fd file_;
  std::string unsent_;
};

/// Silent until it is configured. With no path, it writes to stderr.
class Log {
 public:
  explicit Log(std::string id) : id_(std::move(id)) {}

  void configure(const LoggerConfig& config);
  void write(Level level, std::string_view message,
             std::source_location origin = std::source_location::current());

 private:
  std::string id_;
  std::optional<LineFile> file_;
  std::optional<Level> level_;
  bool show_level_ = false;
  bool show_origin_ = false;
};

}  // namespace mayfly::vmm::firecracker
