// A file that takes another's place all at once, or leaves no trace.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "base/fd.h"
#include "rootfs/guest/cache_limit.h"

namespace mayfly::rootfs {

class Draft {
 public:
  /// If the whole path is a link, the draft is for what that leads to.
  explicit Draft(std::string path);

  void append(std::string_view bytes);
  void set_modified(std::chrono::nanoseconds since_1970);

  /// Makes the parent folders. The file has the owner of the one that it replaces, and by default
  /// its mode.
  void publish(std::optional<std::uint32_t> mode);

 private:
  std::optional<struct stat> find_replaced() const;
  [[noreturn]] void fail(int code) const;

  std::string path_;
  std::string target_;
  base::Fd file_;
  CacheLimit cache_;
};

}  // namespace mayfly::rootfs
