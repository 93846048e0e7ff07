// mayfly cp, out of a sandbox.

#include <sys/stat.h>

#include <filesystem>

#include "agent/sandboxes/reply_checker.h"
#include "api/cli/copy.h"
#include "api/cli/draft_file.h"
#include "api/cli/last_act.h"
#include "api/cli/status_line.h"
#include "api/cli/table.h"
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

  std::string shown() const { return base::printable(path.string(), 1000); }
};

/// Whether the error is about one file, so that the others are still worth a try.
bool is_about_one_file(const base::Error& error) {
  using enum ErrorKind;
  const ErrorKind kind = error.kind();
  return kind == kInvalid || kind == kFileNotFound || kind == kFileDenied || kind == kIsAFolder ||
         kind == kNotAFolder;
}

class Download {
 public:
  explicit Download(SandboxFiles& files) : files_(files) {}

  bool is_complete() const { return complete_; }

  void fetch(const fs::path& from, const GuestEntry& entry, const Slot& to, int depth) {
    if (!entry.is_folder) {
      DraftFile draft(to.folder, to.name, to.shown(), 0600);
      const LastAct remove([&] { draft.drop(); });
      files_.read(from, [&](std::string_view bytes) { draft.append(bytes); });
      draft.set_mode(entry.mode);
      draft.keep();
      return;
    }
    struct stat ignored{};
    const bool is_new = ::fstatat(to.folder.get(), to.name.c_str(), &ignored, 0) < 0;
    const base::Fd folder = enter_folder(to.folder, to.name, to.shown());
    fetch_contents(from, folder, to.path, depth);
    // The guest has no say over a folder that was here already.
    if (is_new) {
      ::fchmod(folder.get(), entry.mode);
    }
  }

  void fetch_contents(const fs::path& from, const base::Fd& folder, const fs::path& path,
                      int depth) {
    if (depth == kMaxDepth) {
      base::fail(ErrorKind::kTooLarge, "{} is more than {} folders deep",
                 base::printable(from.string()), kMaxDepth);
    }
    for (const GuestEntry& entry : files_.list(from)) {
      const std::string shown = base::printable(from.string() + "/" + entry.name, 1000);
      if (!agent::is_confined(entry.name) || entry.name.contains('/')) {
        pass_over(shown, "that is not a file's name");
      } else if (entry.is_link) {
        // Here it could lead to anything of the user's.
        show_message(fmt::format("leaving out {}, which is a link", shown));
      } else {
        try {
          fetch(from / entry.name, entry, {folder, entry.name, path / entry.name}, depth + 1);
        } catch (const base::Error& error) {
          if (!is_about_one_file(error)) {
            throw;
          }
          pass_over(shown, error.what());
        }
      }
    }
  }

 private:
  void pass_over(std::string_view shown, std::string_view why) {
    show_message(fmt::format("cannot copy {}: {}", shown, why));
    complete_ = false;
  }

  SandboxFiles& files_;
  bool complete_ = true;
};

base::Fd open_folder(const fs::path& path) {
  std::error_code error;
  if (create_directories(path, error); error) {
    base::fail(ErrorKind::kInvalid, "cannot make the folder {}: {}", path.string(),
               base::describe_errno(error.value()));
  }
  return base::open_file(path, O_PATH | O_DIRECTORY);
}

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

  Download download(files);
  std::error_code missing;
  const fs::file_status existing = fs::status(to, missing);
  // The name is the user's own, never the one in the entry.
  const std::string name = name_in_folder(from);
  if (is_directory(existing) && entry.is_folder && name.empty()) {
    download.fetch_contents(from, open_folder(to), to, 0);
  } else if (is_directory(existing) || (to.ends_with('/') && !entry.is_folder)) {
    download.fetch(from, entry, {open_folder(to), name, fs::path(to) / name}, 0);
  } else if (exists(existing) && entry.is_folder) {
    base::fail(ErrorKind::kNotAFolder, "cannot copy a folder onto the file {}", to);
  } else if (is_other(existing)) {
    // A pipe or a device is written, not replaced.
    const base::Fd stream = base::open_file(to, O_WRONLY);
    files.read(from, [&](std::string_view bytes) { base::write_all(stream.get(), bytes, to); });
  } else {
    fs::path target = weakly_canonical(fs::absolute(to));
    target = target.has_filename() ? target : target.parent_path();
    download.fetch(from, entry, {open_folder(target.parent_path()), target.filename(), to}, 0);
  }
  return download.is_complete();
}

}  // namespace mayfly::api::cli
