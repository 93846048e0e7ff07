#include "api/cli/uploads.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "api/cli/output.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

namespace fs = std::filesystem;

void check_readable(const fs::path& path) {
  base::check(::access(path.c_str(), R_OK), "cannot read {}", path.string());
}

/// A colon may be part of a name, so the longest LOCAL that exists wins.
Upload split(const std::string& argument) {
  std::error_code ignored;
  std::size_t colon = argument.size();
  while (!fs::exists(argument.substr(0, colon), ignored) && colon > 0 &&
         argument.rfind(':', colon - 1) != std::string::npos) {
    colon = argument.rfind(':', colon - 1);
  }
  return {argument.substr(0, colon), argument.substr(std::min(colon + 1, argument.size()))};
}

void add_folder(const Upload& folder, const Exclusions& exclusions, std::vector<Upload>& uploads) {
  for (fs::recursive_directory_iterator walk(folder.local), end; walk != end; ++walk) {
    const fs::directory_entry& entry = *walk;
    const fs::path inside = entry.path().lexically_relative(folder.local);
    // A link in a folder that came from elsewhere could point at anything of the user's.
    const fs::file_status status = entry.symlink_status();
    if (exclusions.cover(inside)) {
      walk.disable_recursion_pending();
    } else if (is_regular_file(status)) {
      check_readable(entry.path());
      uploads.push_back({entry.path(), (folder.guest / inside).lexically_normal()});
    } else if (is_directory(status) && fs::is_empty(entry.path())) {
      show_message("leaving out the empty folder " + base::printable(entry.path().string()));
    } else if (!is_directory(status)) {
      show_message(fmt::format("leaving out {}, which is not a plain file",
                               base::printable(entry.path().string())));
    }
  }
}

}  // namespace

std::string name_in_folder(const agent::Path& source) {
  const fs::path name = (source.has_filename() ? source : source.parent_path()).filename();
  return name == "." || name == ".." ? "" : name;
}

std::vector<Upload> find_uploads(const std::vector<std::string>& arguments,
                                 const std::vector<std::string>& exclude) {
  std::vector<Upload> uploads;
  for (const std::string& argument : arguments) {
    Upload upload = split(argument);
    check_readable(upload.local);
    const bool is_folder = is_directory(upload.local);
    const bool into_folder = upload.guest.ends_with('/') || upload.guest == "." ||
                             upload.guest == "/workspace" || upload.guest == "/tmp";
    if (upload.guest.empty() || (into_folder && !is_folder)) {
      upload.guest = (fs::path(upload.guest) / name_in_folder(upload.local)).lexically_normal();
    }
    if (is_folder) {
      add_folder(upload, Exclusions(exclude, upload.local), uploads);
    } else {
      uploads.push_back(std::move(upload));
    }
  }
  return uploads;
}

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
