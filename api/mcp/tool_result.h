// Gathers a call's events into a result that fits in a model's context.
//
// Some clients show the model only "content". Others show only "structuredContent" when there is
// one, and drop the images. So each part says everything, and a result with images has only the
// first.
#pragma once

#include <span>
#include <string>

#include "agent/guest/call.h"
#include "api/mcp/result_files.h"
#include "api/wire/clipped_output.h"

namespace mayfly::api::mcp {

/// Of a result without its images. The rest of 48 KB is for the envelope and for `--out`.
inline constexpr std::size_t kMaxResultBytes = 44'000;

/// A result that is only text, of which the middle is cut if need be.
std::string text_result(std::string_view text, bool is_error);

/// A result that shows as much of `part` as fits, and says how to read on. The part was read from
/// `offset` of a file.
std::string file_part_result(std::string_view part, std::uint64_t offset, std::uint64_t file_size,
                             const std::string& notes = {});

class ToolResult {
 public:
  /// The most that is shown of each stream. It is less if the result would be too large.
  static constexpr std::size_t kMaxCharacters = 8000;
  static constexpr std::size_t kMaxNamedFiles = 50;
  /// Roughly what one takes in memory.
  static constexpr std::size_t kHeldBytes = 2 * base::kMiB;

  /// Revisions before 2025-06-18 have no links, so there only the text names them.
  ToolResult(FileLinks& links, const Client& client, std::string_view revision)
      : files_(links, client), has_link_items_(revision >= "2025-06-18") {}

  Task<> add(agent::Event event);
  void add_note(std::string_view lines) { notes_.append(lines); }

  /// Once the Outcome has been added.
  Task<std::string> finish_run();

  /// Once one file has been added, which is shown if it is an image.
  Task<std::string> finish_read() { return finish(false); }

 private:
  Task<> add_result(protocol::guest::Result result);
  Task<std::string> finish(bool is_run);

  /// Each shows `percent` of the most characters and files.
  std::string without_images(std::size_t percent, bool is_run) const;
  std::string text(std::size_t percent) const;
  base::Json structured(std::size_t percent) const;
  std::span<const ResultFiles::File> files_shown(std::size_t percent) const;

  ResultFiles files_;
  bool has_link_items_;

  ClippedOutput stdout_{4 * kMaxCharacters};
  ClippedOutput stderr_{4 * kMaxCharacters};
  ClippedOutput values_{4 * kMaxCharacters};
  ClippedOutput notes_{4 * kMaxCharacters};
  agent::Outcome outcome_;
  std::size_t plot_count_ = 0;
};

}  // namespace mayfly::api::mcp
