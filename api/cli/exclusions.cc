#include "api/cli/exclusions.h"

#include <fnmatch.h>

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {

Exclusions::Exclusions(const std::vector<std::string>& patterns, const agent::Path& root) {
  for (const std::string& typed : patterns) {
    std::string_view pattern = base::trim(typed);
    pattern = pattern.substr(0, pattern.find_last_not_of('/') + 1);
    if (pattern.empty() || pattern.starts_with('!')) {
      base::fail(base::ErrorKind::kInvalid,
                 "--exclude takes a name or a path, such as .env or 'build/*.o', not \"{}\"",
                 base::printable(typed));
    }
    if (!pattern.contains('/')) {
      names_.emplace_back(pattern);
      continue;
    }
    add_path(agent::Path(pattern).lexically_normal().relative_path());
    add_path(absolute(agent::expand_home(pattern))
                 .lexically_normal()
                 .lexically_relative(absolute(root).lexically_normal()));
  }
}

/// fnmatch has no `**`, but without FNM_PATHNAME a star fits one folder or more.
void Exclusions::add_path(const std::string& pattern) {
  paths_.push_back({pattern, FNM_LEADING_DIR | (pattern.contains("**") ? 0 : FNM_PATHNAME)});
  for (std::size_t at = 0; (at = pattern.find("**/", at)) != pattern.npos; ++at) {
    add_path(std::string(pattern).erase(at, 3));
  }
}

bool Exclusions::cover(const std::string& path) const {
  if (path.empty()) {
    return false;
  }
  for (const std::string& pattern : names_) {
    for (const auto name : std::views::split(path, '/')) {
      if (::fnmatch(pattern.c_str(), std::string(name.begin(), name.end()).c_str(), 0) == 0) {
        return true;
      }
    }
  }
  return std::ranges::any_of(paths_, [&](const Glob& glob) {
    return ::fnmatch(glob.text.c_str(), path.c_str(), glob.flags) == 0;
  });
}

}  // namespace mayfly::api::cli
