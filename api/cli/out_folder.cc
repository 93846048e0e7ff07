#include "api/cli/out_folder.h"

#include <sqlite3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "agent/guest/reply_checker.h"
#include "agent/net/base64.h"
#include "api/cli/version_control.h"
#include "base/scope_exit.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::api::cli {
namespace {

/// A longer file name is cut to this, so that ".sandbox" or ".partial" still fits.
constexpr std::size_t kMaxStemBytes = 200;

constexpr int kBusyTimeoutMs = 30'000;

/// Changes when a file is written or replaced, and not with its mode.
std::string version_of(const struct stat& status) {
  return fmt::format("{} {} {}.{:09}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

/// Empty if nothing has that name.
std::string version_in(const base::Fd& folder, const agent::Path& path) {
  const std::string name = path.filename();
  if (const auto status = status_in(folder, name)) {
    return version_of(*status);
  }
  if (errno != ENOENT) {
    base::fail_errno("cannot write {}", base::printable(path.string()));
  }
  return "";
}

/// report.sandbox.csv, report.sandbox-2.csv and so on. Programs go by the ending, so that stays.
agent::Path name_beside(const agent::Path& path, std::string_view mark, int number) {
  return path.parent_path() /
         fmt::format("{}.{}{}{}", path.stem().string().substr(0, kMaxStemBytes), mark,
                     number == 1 ? "" : fmt::format("-{}", number), path.extension().string());
}

}  // namespace

/// Remembers which files --out has written, so that it can tell them from the user's own. Several
/// commands may use the database at once. Paths are absolute.
class OutFolder::Record {
 public:
  /// Makes the file if it is missing. Throws if it is damaged, or from a later release.
  explicit Record(agent::Path file) : file_(std::move(file)) {
    agent::make_private_folder(file_.parent_path());
    sqlite3* opened = nullptr;
    const int result = ::sqlite3_open(file_.c_str(), &opened);
    database_.reset(opened);
    check(result);
    ::sqlite3_busy_timeout(opened, kBusyTimeoutMs);
    const std::string version = query("PRAGMA user_version");
    if (version == "0") {
      query("BEGIN IMMEDIATE");
      query("CREATE TABLE IF NOT EXISTS files (path TEXT PRIMARY KEY, version TEXT NOT NULL)");
      query("PRAGMA user_version = 1");
      query("COMMIT");
    } else if (version != "1") {
      base::fail(base::ErrorKind::kCorrupt,
                 "{} has format version {}, and this release reads only up to 1", file_.string(),
                 version);
    }
  }

  bool has(const std::string& path, const std::string& version) const {
    return query("SELECT version FROM files WHERE path = ?", {path}) == version;
  }

  void add(const std::map<std::string, std::string>& versions) {
    query("BEGIN IMMEDIATE");
    for (const auto& [path, version] : versions) {
      query("REPLACE INTO files VALUES (?, ?)", {path, version});
    }
    // A file that is forgotten counts as the user's, which loses nothing.
    query("DELETE FROM files WHERE rowid <= (SELECT max(rowid) FROM files) - 200000");
    query("COMMIT");
  }

 private:
  /// Returns the first column of the first row, if there is one.
  std::string query(const char* sql, std::initializer_list<std::string_view> values = {}) const {
    sqlite3_stmt* prepared = nullptr;
    check(::sqlite3_prepare_v2(database_.get(), sql, -1, &prepared, nullptr));
    const base::ScopeExit finalize([&] { ::sqlite3_finalize(prepared); });
    for (int index = 0; const std::string_view value : values) {
      ::sqlite3_bind_text(prepared, ++index, value.data(), static_cast<int>(value.size()), nullptr);
    }
    const bool has_row = check(::sqlite3_step(prepared)) == SQLITE_ROW;
    const unsigned char* text = has_row ? ::sqlite3_column_text(prepared, 0) : nullptr;
    return text == nullptr ? "" : reinterpret_cast<const char*>(text);
  }

  int check(int result) const {
    if (result != SQLITE_OK && result != SQLITE_ROW && result != SQLITE_DONE) {
      base::fail(base::ErrorKind::kSystem, "cannot use {}: {}", file_.string(),
                 ::sqlite3_errmsg(database_.get()));
    }
    return result;
  }

  agent::Path file_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_{nullptr, ::sqlite3_close};
};

std::optional<Plot> plot_in(const protocol::guest::Result& result) {
  for (const char* extension : {"png", "jpeg"}) {
    const auto image = result.formats.find(fmt::format("image/{}", extension));
    if (auto bytes =
            image == result.formats.end() ? std::nullopt : agent::from_base64(image->second)) {
      return Plot{extension, *std::move(bytes)};
    }
  }
  return std::nullopt;
}

OutFolder::OutFolder(agent::Path path, agent::Path record)
    : path_(std::move(path)), unopened_record_(std::move(record)) {
  root_ = make_and_open_folder(path_, O_RDONLY);
  base::check(::access(path_.c_str(), W_OK), "cannot write to {}", path_.string());
  real_path_ = canonical(path_);
}

OutFolder::~OutFolder() {
  for (const Waiting& file : waiting_) {
    ::unlinkat(root_.get(), (file.path.parent_path() / file.temporary_name).c_str(), 0);
  }
}

template <typename Step>
void OutFolder::attempt(Step step) {
  try {
    step();
  } catch (const base::Error& error) {
    report_.notes.emplace_back(error.what());
    report_.is_complete = false;
    file_.reset();
  }
}

void OutFolder::allow_replacing(const Upload& upload) {
  if (struct stat status{}; ::stat(upload.local.c_str(), &status) == 0) {
    const agent::Path workspace = "/workspace";
    uploaded_[(workspace / upload.guest).lexically_normal().lexically_relative(workspace)] =
        version_of(status);
  }
}

void OutFolder::start_file(const protocol::guest::File& file) {
  end_file();
  attempt([&] {
    if (!agent::is_confined(file.path) || !paths_.insert(file.path).second) {
      base::fail(base::ErrorKind::kInvalid, "refusing to write {}", shown(file.path));
    }
    if (const auto repository = find_repository(root_, file.path)) {
      ++left_out_[repository->folder];
      return;
    }
    file_path_ = file.path;
    top_names_.insert(*file_path_.begin());
    file_.emplace(folder_of(file_path_), file_path_.filename(), shown(file_path_),
                  file.executable ? 0777 : 0666);
    file_->inherit_mode();
  });
}

void OutFolder::append(std::string_view bytes) {
  if (file_) {
    attempt([&] { file_->append(bytes); });
  }
}

void OutFolder::end_file() {
  if (!file_) {
    return;
  }
  attempt([&] {
    if (starts_repository(file_path_.string(), *file_)) {
      ++left_out_[file_path_];
      return;
    }
    file_->stamp_time();
    const base::Fd folder = folder_of(file_path_);
    if (version_in(folder, file_path_).empty()) {
      file_->keep();
      written_[real_path_ / file_path_] = version_in(folder, file_path_);
      report_.saved.push_back(file_path_);
    } else if (file_->equals_existing()) {
      report_.saved.push_back(file_path_);
    } else {
      waiting_.push_back({file_path_, file_->set_aside()});
    }
  });
  file_.reset();
}

OutFolder::Report OutFolder::finish(bool call_succeeded) {
  for (int number = 1; const Plot& plot : plots_) {
    std::string name;
    do {
      name = fmt::format("plot-{}.{}", number++, plot.extension);
    } while (top_names_.contains(name));
    start_file({.path = name});
    append(plot.bytes);
  }
  end_file();
  for (const Waiting& file : waiting_) {
    attempt([&] { place(file, call_succeeded); });
  }
  for (const auto& [folder, count] : left_out_) {
    report_.notes.push_back(
        fmt::format("left out {} ({} {}): --out never writes version control's files",
                    shown(folder), count, count == 1 ? "file" : "files"));
  }
  // This comes last, so that one file of this call cannot replace another.
  if (!written_.empty() && record() != nullptr) {
    try {
      record()->add(written_);
    } catch (const base::Error& error) {
      report_.notes.push_back(
          fmt::format("{}. So no later call replaces these files", error.what()));
    }
  }
  return std::move(report_);
}

void OutFolder::place(const Waiting& file, bool call_succeeded) {
  const base::Fd folder = folder_of(file.path);
  const auto uploaded = uploaded_.find(file.path);
  const bool was_uploaded =
      uploaded != uploaded_.end() && uploaded->second == version_in(folder, file.path);
  agent::Path target = file.path;
  bool is_ours = call_succeeded && is_free_or_ours(folder, target);
  for (int number = 1; !is_ours && !(call_succeeded && was_uploaded); ++number) {
    target = name_beside(file.path, call_succeeded ? "sandbox" : "partial", number);
    is_ours = is_free_or_ours(folder, target);
  }
  base::check(::renameat(folder.get(), file.temporary_name.c_str(), folder.get(),
                         target.filename().c_str()),
              "cannot write {}", shown(target));
  // An uploaded file is still the user's after it has been replaced.
  if (is_ours) {
    written_[real_path_ / target] = version_in(folder, target);
  }
  report_.saved.push_back(target);
  if (target != file.path) {
    report_.notes.push_back(
        fmt::format("kept {}, {}. The sandbox's is {}", shown(file.path),
                    call_succeeded ? "which is yours" : "since the call failed or was cut short",
                    shown(target)));
  }
}

bool OutFolder::is_free_or_ours(const base::Fd& folder, const agent::Path& path) {
  const std::string version = version_in(folder, path);
  return version.empty() || (record() != nullptr && record()->has(real_path_ / path, version));
}

OutFolder::Record* OutFolder::record() {
  if (const auto file = std::exchange(unopened_record_, std::nullopt)) {
    try {
      record_ = std::make_unique<Record>(*file);
    } catch (const base::Error& error) {
      report_.notes.push_back(
          fmt::format("{}. So the files of earlier calls count as yours", error.what()));
    }
  }
  return record_.get();
}

base::Fd OutFolder::folder_of(const agent::Path& path) const {
  base::Fd folder = root_.duplicate();
  for (const agent::Path& name : path.parent_path()) {
    folder = enter_folder(folder, name, shown(path));
  }
  return folder;
}

std::string OutFolder::shown(const agent::Path& path) const {
  return base::printable(fmt::format("{}/{}", path_.string(), path.string()), base::kKiB);
}

}  // namespace mayfly::api::cli
