// mayfly cp, into and out of a sandbox. A local path may be "-", for stdin or stdout.

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <map>
#include <set>

#include "agent/guest/reply_checker.h"
#include "api/cli/arguments.h"
#include "api/cli/commands.h"
#include "api/cli/local_agent.h"
#include "api/cli/output.h"
#include "api/cli/sandbox_files.h"
#include "api/cli/signals.h"
#include "api/cli/temporary_file.h"
#include "api/cli/uploads.h"
#include "api/cli/version_control.h"
#include "base/error.h"
#include "base/file.h"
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

void send_folder(SandboxFiles& files, const fs::path& from, const fs::path& to) {
  // Everything is listed first, so that an unreadable file stops the copy before it has begun.
  Words folders = {to};
  std::vector<fs::path> plain_files;
  std::vector<fs::path> links;
  std::map<mode_t, Words> by_mode;
  for (const auto& entry : fs::recursive_directory_iterator(from)) {
    const fs::file_status status = entry.symlink_status();
    const fs::path relative = entry.path().lexically_relative(from);
    const std::string shown = base::printable(entry.path().string());
    if (is_symlink(status)) {
      links.push_back(relative);
    } else if (!is_directory(status) && !is_regular_file(status)) {
      show_message(fmt::format("leaving out {}, which is not a plain file", shown));
    } else if (::access(entry.path().c_str(), R_OK) < 0) {
      base::fail_errno("cannot read {}", shown);
    } else if (is_directory(status)) {
      by_mode[mode_of(status)].push_back(folders.emplace_back(to / relative));
    } else {
      plain_files.push_back(relative);
    }
  }
  if (!files.find(to)) {
    Words& paths = by_mode[mode_of(status(from))];
    paths.insert(paths.begin(), to);
  }

  files.apply({"mkdir", "-p", "--"}, folders);
  for (const fs::path& file : plain_files) {
    send_file(files, from / file, to / file);
  }
  for (const fs::path& link : links) {
    files.apply({"ln", "-sfT", "--", read_symlink(from / link)}, {to / link});
  }
  // Last, since a folder may be read-only.
  for (const auto& [mode, paths] : by_mode) {
    files.apply({"chmod", fmt::format("{:03o}", mode), "--"}, paths);
  }
}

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

constexpr int kMaxDepth = 100;

/// A name in a local folder that is open.
struct LocalEntry {
  const base::Fd& folder;
  std::string name;
  fs::path path;
  fs::path from_root;

  bool exists() const { return status_in(folder, name).has_value(); }
  std::string shown() const { return base::printable(path.string(), 1000); }
};

/// Whether the error is about one file, so that the others are still worth a try.
bool is_about_one_file(const base::Error& error) {
  using enum ErrorKind;
  const ErrorKind kind = error.kind();
  return kind == kInvalid || kind == kFileNotFound || kind == kFileDenied || kind == kIsAFolder ||
         kind == kNotAFolder;
}

/// Copies into one local folder, against which paths in repositories are judged.
class Download {
 public:
  Download(SandboxFiles& files, const fs::path& root)
      : files_(files), root_(make_and_open_folder(root, O_PATH)) {}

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
  void fetch(const fs::path& from, const GuestEntry& entry, const LocalEntry& to, int depth) {
    if (!entry.is_folder) {
      fetch_file(from, entry, to, depth == 0);
      return;
    }
    const bool is_new = !to.exists();
    const base::Fd folder = enter_folder(to.folder, to.name, to.shown());
    if (is_new) {
      new_folders_.insert(to.from_root);
    }
    fetch_contents(from, {folder, "", to.path, to.from_root}, depth);
    // The guest must not change the mode of a folder that existed already.
    if (is_new) {
      ::fchmod(folder.get(), entry.mode);
    }
  }

  void fetch_file(const fs::path& from, const GuestEntry& entry, const LocalEntry& to,
                  bool was_named) {
    TemporaryFile file(to.folder, to.name, to.shown(), 0600);
    const OnFatalSignal remove([&] { file.drop(); });
    files_.read(from, [&](std::string_view bytes) { file.append(bytes); });
    if (!was_named && starts_repository(to.name, file) &&
        !find_repository(root_, to.from_root.string())) {
      show_message(fmt::format("leaving out {}, which would start a bare repository", to.shown()));
      return;
    }
    if (!file.inherit_mode((entry.mode & S_IXUSR) != 0)) {
      file.set_mode(entry.mode);
    }
    file.keep();
  }

  /// A new repository gets its commits but not its hooks or settings. The user's own gets nothing.
  bool is_left_out(const LocalEntry& to, bool is_folder) const {
    const auto repository = find_repository(root_, to.from_root.string());
    if (!repository) {
      return false;
    }
    const bool is_users =
        repository->inside.empty() ? to.exists() : !new_folders_.contains(repository->folder);
    // The hooks folder is left out as a whole, so that it gets only one message.
    if (!is_users && !repository->is_obeyed(is_folder && to.name != "hooks")) {
      return false;
    }
    show_message(fmt::format("leaving out {}, {}", to.shown(),
                             is_users ? "since the repository there is yours"
                                      : "from which version control could take commands"));
    return true;
  }

  /// `into.folder` is the folder itself.
  void fetch_contents(const fs::path& from, const LocalEntry& into, int depth) {
    if (depth == kMaxDepth) {
      base::fail(ErrorKind::kTooLarge, "{} is more than {} folders deep",
                 base::printable(from.string()), kMaxDepth);
    }
    for (const GuestEntry& entry : files_.list(from)) {
      const std::string shown = base::printable(from.string() + "/" + entry.name, 1000);
      const LocalEntry to{into.folder, entry.name, into.path / entry.name,
                          into.from_root / entry.name};
      if (!agent::is_confined(entry.name) || entry.name.contains('/')) {
        skip(shown, "that is not a file's name");
      } else if (entry.is_link) {
        // On this machine the link could point at any of the user's files.
        show_message(fmt::format("leaving out {}, which is a link", shown));
      } else if (!is_left_out(to, entry.is_folder)) {
        try {
          fetch(from / entry.name, entry, to, depth + 1);
        } catch (const base::Error& error) {
          if (!is_about_one_file(error)) {
            throw;
          }
          skip(shown, error.what());
        }
      }
    }
  }

  void skip(std::string_view shown, std::string_view why) {
    show_message(fmt::format("cannot copy {}: {}", shown, why));
    complete_ = false;
  }

  SandboxFiles& files_;
  base::Fd root_;
  std::set<std::string> new_folders_;
  bool complete_ = true;
};

/// Writes nothing outside `to`, whatever the guest says. A file of a folder that cannot be copied
/// is reported and skipped, and the result is then false.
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

}  // namespace

void add_copy(Command& mayfly) {
  Command& command = mayfly.command("cp", "Copy a file or folder into or out of a sandbox");
  auto& from = command.add<std::string>("FROM", "A local path, ID:PATH, or - for stdin");
  auto& to = command.add<std::string>("TO", "ID:PATH, a local path, or - for stdout");
  command.examples({"mayfly cp sales.csv 3f9a:", "mayfly cp src/. 3f9a:/srv/app",
                    "mayfly cp 3f9a:results .", "mayfly cp 3f9a:/tmp/table.csv - | head"},
                   "PATH is absolute, or relative to /workspace. FOLDER/. is only what it holds.");
  command.action([&](Format) {
    const CopyPath source = read_copy_path(from);
    const CopyPath target = read_copy_path(to);
    if (source.sandbox.has_value() == target.sandbox.has_value()) {
      base::fail(base::ErrorKind::kInvalid,
                 "exactly one of the two must be ID:PATH. Write a local name that has a colon as "
                 "./NAME");
    }
    SandboxFiles files(connect_to_agent(), source.sandbox ? *source.sandbox : *target.sandbox);
    if (source.sandbox) {
      return copy_out(files, source.path, target.path) ? 0 : kOwnFailure;
    }
    copy_in(files, source.path, target.path);
    return 0;
  });
}

}  // namespace mayfly::api::cli
