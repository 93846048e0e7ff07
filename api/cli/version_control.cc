#include "api/cli/version_control.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/text.h"

namespace mayfly::api::cli {
namespace {

using NameSet = std::set<std::string_view>;

/// FAT and NTFS ignore letter case, and dots and spaces at the end of a name.
std::string comparable(std::string_view name) {
  return base::fold(name.substr(0, name.find_last_not_of(". ") + 1));
}

/// The second is its short name on those file systems.
bool names_git_folder(std::string_view name) { return name == ".git" || name == "git~1"; }

bool names_other_tools_folder(std::string_view name, std::string_view inside) {
  static const NameSet kFolders = {".bzr", ".fslckout", ".hg",    ".jj",      ".pijul", ".repo",
                                   ".sl",  ".svn",      "_darcs", "_fossil_", "hg~1",   "svn~1"};
  // People give this name to ordinary folders too.
  static const NameSet kFilesOfCvs = {"entries", "repository", "root", "tag", "template"};
  return kFolders.contains(name) || (name == "cvs" && kFilesOfCvs.contains(comparable(inside)));
}

/// `folder` is empty, or ends with a slash.
bool is_bare_repository(const base::Fd& root, const std::string& folder) {
  return status_in(root, folder + "HEAD") && status_in(root, folder + "objects") &&
         status_in(root, folder + "refs");
}

}  // namespace

bool RepositoryPath::is_obeyed(bool is_folder) const {
  // These hold commands or settings, or send git to a folder that nothing guards.
  static const NameSet kObeyed = {"alternates", "commondir",       "config", "config.worktree",
                                  "gitdir",     "git-rebase-todo", "hooks",  "strategy"};
  if (!is_git) {
    return true;
  }
  // A branch may have any name.
  if (is_folder || inside.starts_with("refs/") || inside.starts_with("logs/")) {
    return false;
  }
  const std::filesystem::path names = inside;
  return inside.empty() || inside.contains('~') ||
         std::any_of(names.begin(), names.end(), [](const std::filesystem::path& name) {
           return kObeyed.contains(comparable(name.string()));
         });
}

std::optional<RepositoryPath> find_repository(const base::Fd& root, std::string_view path) {
  for (std::size_t start = 0; start < path.size();) {
    const std::string above(path.substr(0, start));
    if (is_bare_repository(root, above)) {
      return RepositoryPath{start == 0 ? "." : above.substr(0, start - 1),
                            std::string(path.substr(start)), true};
    }
    const std::size_t end = std::min(path.find('/', start), path.size());
    const std::string name = comparable(path.substr(start, end - start));
    const std::string_view inside = path.substr(std::min(end + 1, path.size()));
    if (names_git_folder(name) || names_other_tools_folder(name, inside)) {
      return RepositoryPath{std::string(path.substr(0, end)), std::string(inside),
                            names_git_folder(name)};
    }
    start = end + 1;
  }
  return std::nullopt;
}

bool is_named_head(std::string_view path) {
  return comparable(path.substr(path.rfind('/') + 1)) == "head";
}

bool starts_repository(std::string_view path, const TemporaryFile& file) {
  constexpr std::size_t kDigitsOfCommit = 40;
  const std::string start = is_named_head(path) ? file.start(kDigitsOfCommit) : "";
  return start.starts_with("ref:") ||
         (start.size() == kDigitsOfCommit &&
          start.find_first_not_of("0123456789abcdefABCDEF") == start.npos);
}

}  // namespace mayfly::api::cli
