// Names a cache entry after everything that went into it.
#pragma once

#include <string>
#include <string_view>

#include "agent/store/folders.h"

namespace mayfly::agent {

class CacheKey {
 public:
  CacheKey& add(std::string_view text);
  CacheKey& add_file(const Path& file);

  /// The names and contents of the files in a folder.
  CacheKey& add_folder(const Path& folder);

  /// "<label>-<hash>"
  std::string name(std::string_view label) const;

 private:
  std::string digests_;
};

}  // namespace mayfly::agent
