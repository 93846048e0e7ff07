// Writes a call's files and plots into the --out folder, and nowhere else, whatever they are named.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/config/folders.h"
#include "api/cli/draft_file.h"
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
  /// Makes the folder if it is missing.
  explicit OutFolder(agent::Path path);

  /// A file that cannot be written is reported and passed over, so the others are not lost.
  void start_file(const protocol::guest::File& file);
  void append(std::string_view bytes);
  void add_plot(Plot plot) { plots_.push_back(std::move(plot)); }

  /// Ends the last file, and writes the plots as plot-1.png and so on, under names that none of the
  /// files has. False if anything could not be written.
  bool finish();

 private:
  template <typename Step>
  void attempt(Step step);

  void open_draft(const protocol::guest::File& file);
  void keep_draft();

  agent::Path path_;
  base::Fd root_;
  std::set<std::string> names_;
  std::vector<Plot> plots_;
  bool complete_ = true;
  std::optional<DraftFile> draft_;
};

}  // namespace mayfly::api::cli
