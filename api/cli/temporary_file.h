// Writes into a folder without following the links in it, and replaces a file only by a whole one.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace mayfly::api::cli {

// A `name` is one step of a path. `shown` is what errors call the file.

/// Opens a folder that the user named, and makes it and its parents if they are missing.
base::Fd make_and_open_folder(const std::filesystem::path& path, int flags);

/// Does not follow a link. If it returns nothing, errno says why.
std::optional<struct stat> status_in(const base::Fd& folder, const std::string& name);

/// Opens a folder in another, and makes it if it is missing.
base::Fd enter_folder(const base::Fd& parent, const std::string& name, std::string_view shown);

/// A file under a temporary name, which is removed unless it is kept.
class TemporaryFile {
 public:
  /// The umask applies to `mode`.
  TemporaryFile(const base::Fd& folder, std::string name, std::string shown, mode_t mode);
  TemporaryFile(const TemporaryFile&) = delete;
  ~TemporaryFile() { drop(); }

  void append(std::string_view bytes) { base::write_all(file_.get(), bytes, shown_); }
  /// Some file systems have no modes, which is no reason to lose the file.
  void set_mode(mode_t mode) { ::fchmod(file_.get(), mode); }
  void add_to_name(std::string_view ending) { name_ += ending; }

  /// Takes the mode and the owner of the file that has its name, if there is one. `is_executable`
  /// overrides those bits. Returns whether there is one.
  bool inherit_mode(std::optional<bool> is_executable = {});

  /// The kernel dates writes in ticks, so a write in the same tick would not show. This sets the
  /// exact time.
  void stamp_time();

  /// Up to `size` bytes.
  std::string start(std::size_t size) const;

  /// Whether the file that has its name holds the same bytes.
  bool equals_existing() const;

  /// Closes it, and returns its temporary name. The caller has to rename or remove it.
  std::string set_aside();

  /// Gives it its name, in place of any file or link that had it.
  void keep();

  /// Safe in a signal handler.
  void drop() const;

 private:
  base::Fd folder_;
  std::string name_;
  std::string shown_;
  std::string temporary_name_;
  base::Fd file_;
};

}  // namespace mayfly::api::cli
