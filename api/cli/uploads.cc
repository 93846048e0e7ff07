#include "api/cli/uploads.h"

#include <unistd.h>

#include "api/cli/exclusions.h"
#include "api/cli/status_line.h"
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

}  // namespace mayfly::api::cli
