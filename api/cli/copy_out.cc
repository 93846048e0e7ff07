// mayfly cp, out of a sandbox.

#include <sys/stat.h>

#include <filesystem>
#include <set>

#include "agent/guest/reply_checker.h"
#include "api/cli/copy.h"
#include "api/cli/fatal_signal.h"
#include "api/cli/status_line.h"
#include "api/cli/table.h"
#include "api/cli/temporary_file.h"
#include "api/cli/version_control.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

namespace fs = std::filesystem;
using base::ErrorKind;

constexpr int kMaxDepth = 100;

/// A name in a local folder that is open.
struct Slot {
  const base::Fd& folder;
  std::string name;
  fs::path path;
  fs::path from_root;

  std::string shown() const { return base::printable(path.string(), 1000); }
};

/// Whether the error is about one file, so that the others are still worth a try.
bool is_about_one_file(const base::Error& error) {
  using enum ErrorKind;
  const ErrorKind kind = error.kind();
  return kind == kInvalid || kind == kFileNotFound || kind == kFileDenied || kind == kIsAFolder ||
         kind == kNotAFolder;
}

base::Fd open_folder(const fs::path& path) {
  std::error_code error;
  if (create_directories(path, error); error) {
    base::fail(ErrorKind::kInvalid, "cannot make the folder {}: {}", path.string(),
               base::describe_errno(error.value()));
  }
  return base::open_file(path, O_PATH | O_DIRECTORY);
}

bool is_taken(const Slot& slot) {
  struct stat ignored{};
  return ::fstatat(slot.folder.get(), slot.name.c_str(), &ignored, AT_SYMLINK_NOFOLLOW) == 0;
}

/// Copies into one local folder, against which paths in repositories are judged.
class Download {
 public:
  Download(SandboxFiles& files, const fs::path& root) : files_(files), root_(open_folder(root)) {}

  /// With no name, copies what the folder holds. Returns whether all could be copied.
  bool copy(const fs::path& from, const GuestEntry& entry, const std::string& name,
            const fs::path& shown) {
    if (name.empty()) {
      fetch_contents(from, {root_, "", shown}, 0);
    } else if (!entry.is_folder || !is_left_out({root_, name, shown, name}, true)) {
      fetch(from, entry, {root_, name, shown, name}, 0);
    }
    return complete_;
  }

 private:
  void fetch(const fs::path& from, const GuestEntry& entry, const Slot& to, int depth) {
    if (!entry.is_folder) {
      fetch_file(from, entry, to, depth == 0);
      return;
    }
    const bool is_new = !is_taken(to);
    const base::Fd folder = enter_folder(to.folder, to.name, to.shown());
    if (is_new) {
      made_.insert(to.from_root);
    }
    fetch_contents(from, {folder, "", to.path, to.from_root}, depth);
    // The guest has no say over a folder that was here already.
    if (is_new) {
      ::fchmod(folder.get(), entry.mode);
    }
  }

  void fetch_file(const fs::path& from, const GuestEntry& entry, const Slot& to, bool was_named) {
    TemporaryFile draft(to.folder, to.name, to.shown(), 0600);
    const OnFatalSignal remove([&] { draft.drop(); });
    files_.read(from, [&](std::string_view bytes) { draft.append(bytes); });
    if (!was_named && starts_repository(to.name, draft) &&
        !find_repository(root_, to.from_root.string())) {
      show_message(fmt::format("leaving out {}, which would start a bare repository", to.shown()));
      return;
    }
    if (!draft.inherit_mode((entry.mode & S_IXUSR) != 0)) {
      draft.set_mode(entry.mode);
    }
    draft.keep();
  }

  /// A new repository gets its commits but not its hooks or settings. The user's own gets nothing.
  bool is_left_out(const Slot& to, bool is_folder) const {
    const auto repository = find_repository(root_, to.from_root.string());
    if (!repository) {
      return false;
    }
    const bool is_users =
        repository->inside.empty() ? is_taken(to) : !made_.contains(repository->folder);
    // One line does for all of the hooks.
    if (!is_users && !repository->is_obeyed(is_folder && to.name != "hooks")) {
      return false;
    }
    show_message(fmt::format("leaving out {}, {}", to.shown(),
                             is_users ? "since the repository there is yours"
                                      : "from which version control could take commands"));
    return true;
  }

  /// `into.folder` is the folder itself.
  void fetch_contents(const fs::path& from, const Slot& into, int depth) {
    if (depth == kMaxDepth) {
      base::fail(ErrorKind::kTooLarge, "{} is more than {} folders deep",
                 base::printable(from.string()), kMaxDepth);
    }
    for (const GuestEntry& entry : files_.list(from)) {
      const std::string shown = base::printable(from.string() + "/" + entry.name, 1000);
      const Slot to{into.folder, entry.name, into.path / entry.name, into.from_root / entry.name};
      if (!agent::is_confined(entry.name) || entry.name.contains('/')) {
        pass_over(shown, "that is not a file's name");
      } else if (entry.is_link) {
        // Here it could lead to anything of the user's.
        show_message(fmt::format("leaving out {}, which is a link", shown));
      } else if (!is_left_out(to, entry.is_folder)) {
        try {
          fetch(from / entry.name, entry, to, depth + 1);
        } catch (const base::Error& error) {
          if (!is_about_one_file(error)) {
            throw;
          }
          pass_over(shown, error.what());
        }
      }
    }
  }

  void pass_over(std::string_view shown, std::string_view why) {
    show_message(fmt::format("cannot copy {}: {}", shown, why));
    complete_ = false;
  }

  SandboxFiles& files_;
  base::Fd root_;
  std::set<std::string> made_;
  bool complete_ = true;
};

}  // namespace

bool copy_out(SandboxFiles& files, const std::string& from, const std::string& to) {
  const GuestEntry entry = files.stat(from);
  if (to == "-") {
    if (entry.is_folder) {
      base::fail(ErrorKind::kIsAFolder, "{} is a folder. For an archive, use mayfly exec ID tar c",
                 base::printable(from));
    }
    files.read(from, print);
    return true;
  }

  std::error_code missing;
  const fs::file_status existing = fs::status(to, missing);
  // The name is the user's own, never the one in the entry.
  const std::string name = name_in_folder(from);
  if (is_directory(existing) || (to.ends_with('/') && !entry.is_folder)) {
    return Download(files, to).copy(from, entry, name, fs::path(to) / name);
  }
  if (exists(existing) && entry.is_folder) {
    base::fail(ErrorKind::kNotAFolder, "cannot copy a folder onto the file {}", to);
  }
  if (is_other(existing)) {
    // A pipe or a device is written, not replaced.
    const base::Fd stream = base::open_file(to, O_WRONLY);
    files.read(from, [&](std::string_view bytes) { base::write_all(stream.get(), bytes, to); });
    return true;
  }
  fs::path target = weakly_canonical(fs::absolute(to));
  target = target.has_filename() ? target : target.parent_path();
  return Download(files, target.parent_path()).copy(from, entry, target.filename(), to);
}

}  // namespace mayfly::api::cli
