// mayfly cp, into a sandbox.

#include <unistd.h>

#include <filesystem>
#include <map>

#include "api/cli/copy.h"
#include "api/cli/status_line.h"
#include "base/error.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

namespace fs = std::filesystem;
using base::ErrorKind;

mode_t mode_of(fs::file_status status) {
  return static_cast<mode_t>(status.permissions() & fs::perms::all);
}

void send_file(SandboxFiles& files, const fs::path& from, const fs::path& to) {
  const base::Fd file = base::open_file(from);
  // The mode of a pipe or device says nothing of its content.
  const fs::file_status status = fs::status(from);
  files.write(to, {is_regular_file(status) ? std::optional(mode_of(status)) : std::nullopt},
              file.get(), from.string());
}

/// All that a folder holds, found before anything is sent. Paths are relative to it.
struct Tree {
  std::vector<fs::path> folders;
  std::vector<fs::path> files;
  std::vector<fs::path> links;
};

Tree survey(const fs::path& root) {
  Tree tree;
  for (const auto& entry : fs::recursive_directory_iterator(root)) {
    const fs::file_status status = entry.symlink_status();
    const fs::path inside = entry.path().lexically_relative(root);
    const std::string shown = base::printable(entry.path().string());
    if (is_symlink(status)) {
      tree.links.push_back(inside);
    } else if (is_directory(status) || is_regular_file(status)) {
      base::check(::access(entry.path().c_str(), R_OK), "cannot read {}", shown);
      (is_directory(status) ? tree.folders : tree.files).push_back(inside);
    } else {
      show_message(fmt::format("leaving out {}, which is not a plain file", shown));
    }
  }
  return tree;
}

void send_folder(SandboxFiles& files, const fs::path& from, const fs::path& to) {
  const Tree tree = survey(from);
  std::vector<std::string> folders = {to};
  std::map<mode_t, std::vector<std::string>> by_mode;
  if (!files.find(to)) {
    by_mode[mode_of(status(from))].push_back(to);
  }
  for (const fs::path& folder : tree.folders) {
    folders.push_back(to / folder);
    by_mode[mode_of(status(from / folder))].push_back(to / folder);
  }

  files.apply({"mkdir", "-p", "--"}, folders);
  for (const fs::path& file : tree.files) {
    send_file(files, from / file, to / file);
  }
  for (const fs::path& link : tree.links) {
    files.apply({"ln", "-sfT", "--", read_symlink(from / link)}, {to / link});
  }
  // Last, since a folder may be read-only.
  for (const auto& [mode, paths] : by_mode) {
    files.apply({"chmod", fmt::format("{:03o}", mode), "--"}, paths);
  }
}

}  // namespace

void copy_in(SandboxFiles& files, const std::string& from, const std::string& to) {
  if (from != "-") {
    base::check(::access(from.c_str(), R_OK), "cannot read {}", base::printable(from));
  }
  const auto existing = files.find(to);
  const bool onto_folder = existing && existing->is_folder;
  if (from == "-") {
    if (onto_folder || to.ends_with('/')) {
      base::fail(
          ErrorKind::kIsAFolder,
          "stdin is one file, and needs a name. For an archive, use mayfly exec -i ID tar x");
    }
    files.write(to, {}, STDIN_FILENO, "stdin");
  } else if (!fs::is_directory(from)) {
    send_file(files, from,
              onto_folder || to.ends_with('/') ? to / fs::path(from).filename() : fs::path(to));
  } else if (existing && !onto_folder) {
    base::fail(ErrorKind::kNotAFolder, "cannot copy a folder onto the file {}",
               base::printable(to));
  } else {
    send_folder(files, from, onto_folder ? fs::path(to) / name_in_folder(from) : fs::path(to));
  }
}

}  // namespace mayfly::api::cli
