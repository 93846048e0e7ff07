// Gathers a call's events into a result that a model can read and a client can carry.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/sandboxes/call.h"
#include "api/http/clipped_output.h"
#include "api/mcp/client.h"
#include "api/mcp/links.h"

namespace mayfly::api::mcp {

inline constexpr std::string_view kLinksPath = "/mcp-files";

/// A result that is only text.
std::string text_result(std::string_view text, bool is_error);

class ToolResult {
 public:
  static constexpr std::size_t kMaxCharacters = 8000;
  /// Of images and files together, as JSON. The others become links.
  static constexpr std::size_t kMaxInlineBytes = base::kMiB;
  static constexpr std::size_t kMaxFiles = 100;

  /// Revisions before 2025-06-18 have no links, so there only the text names them.
  ToolResult(Links& links, const Client& client, std::string_view revision)
      : links_(links), client_(client), has_link_items_(revision >= "2025-06-18") {}

  Task<> add(agent::Event event);
  void add_note(std::string_view lines) { notes_ += lines; }

  /// Once the Outcome has been added.
  Task<std::string> finish_run();

  /// Once one file has been added. It is shown as text or as an image if it can be.
  Task<std::string> finish_read();

 private:
  enum class Form : std::uint8_t { kResource, kContent };

  struct File {
    std::string path;
    Form form = Form::kResource;
    std::uint64_t size = 0;
    std::string held;
    std::optional<std::weak_ptr<Links::Link>> link;
  };

  Task<> add_result(protocol::guest::Result result);
  Task<> add_data(std::string bytes);
  Task<> move_to_link();
  Task<> end_file();
  std::string summary() const;

  Links& links_;
  const Client& client_;
  bool has_link_items_;

  http::ClippedOutput stdout_{4 * kMaxCharacters};
  http::ClippedOutput stderr_{4 * kMaxCharacters};
  http::ClippedOutput values_{4 * kMaxCharacters};
  agent::Outcome outcome_;
  std::string notes_;

  std::optional<File> file_;
  std::size_t file_count_ = 0;
  std::size_t plot_count_ = 0;
  /// Content items and the entries of "files", as JSON.
  std::vector<std::string> items_;
  std::vector<std::string> entries_;
  std::string file_lines_;
  std::size_t inline_bytes_ = 0;
};

}  // namespace mayfly::api::mcp
