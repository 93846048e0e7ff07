// Writes a call's files and plots into the --out folder. Whatever they are named, nothing is
// written outside it or in a version-control folder, and no file of the user's is lost.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/store/folders.h"
#include "api/cli/temporary_file.h"
#include "api/cli/uploads.h"
#include "base/fd.h"
#include "protocol/guest.h"

namespace mayfly::api::cli {

struct Plot {
  std::string extension;
  std::string bytes;
};

std::optional<Plot> plot_in(const protocol::guest::Result& result);

class OutFolder {
 public:
  struct Report {
    /// Where the files are, relative to the folder.
    std::vector<std::string> saved;
    /// A printable line for each thing that was left out, saved under another name or lost.
    std::vector<std::string> notes;
    /// False if anything could not be written.
    bool is_complete = true;
  };

  /// Makes the folder if it is missing. `record` is the database of the files that --out wrote.
  explicit OutFolder(agent::Path path,
                     agent::Path record = agent::default_state_folder() / "out.db");
  OutFolder(const OutFolder&) = delete;
  ~OutFolder();

  /// Lets the sandbox's copy of a file take its place, unless the file changes in the meantime.
  void allow_replacing(const Upload& upload);

  /// Ends the previous file. One that cannot be written is skipped, so the others are not lost.
  void start_file(const protocol::guest::File& file);
  void append(std::string_view bytes);
  /// A file whose name is free gets it now. The others wait for finish().
  void end_file();

  void add_plot(Plot plot) { plots_.push_back(std::move(plot)); }

  /// Writes the plots as plot-1.png and so on, under names that none of the files has, and places
  /// the files that wait. A call that failed may have left them half written, so they then replace
  /// nothing.
  Report finish(bool call_succeeded = true);

 private:
  class Record;

  struct Waiting {
    agent::Path path;
    std::string temporary_name;
  };

  template <typename Step>
  void attempt(Step step);

  void place(const Waiting& file, bool call_succeeded);
  bool is_free_or_ours(const base::Fd& folder, const agent::Path& path);
  /// Null if it cannot be used.
  Record* record();
  base::Fd folder_of(const agent::Path& path) const;
  std::string shown(const agent::Path& path) const;

  agent::Path path_;
  agent::Path real_path_;
  base::Fd root_;
  std::optional<agent::Path> unopened_record_;
  std::unique_ptr<Record> record_;
  /// The versions of the files that went in, by their paths in the sandbox.
  std::map<std::string, std::string> uploaded_;

  std::optional<TemporaryFile> file_;
  agent::Path file_path_;
  std::vector<Plot> plots_;
  std::vector<Waiting> waiting_;
  std::set<std::string> paths_;
  std::set<std::string> top_names_;

  std::map<std::string, std::string> written_;
  std::map<std::string, std::size_t> left_out_;
  Report report_;
};

}  // namespace mayfly::api::cli
