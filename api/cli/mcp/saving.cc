// Saves the files and images in a tool's result to the --out folder.

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "agent/hosting/rpc.h"
#include "agent/net/base64.h"
#include "api/cli/local_agent.h"
#include "api/cli/mcp/options.h"
#include "api/cli/out_folder.h"
#include "api/cli/output.h"
#include "api/wire/query.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

using hosting::string_at;
using hosting::text_at;

agent::Path path_in(const std::string& uri) {
  try {
    return parse_query("path=" + uri).at(0).second;
  } catch (const base::Error&) {
    return uri;
  }
}

/// A name in the folder itself that is neither taken nor hidden.
std::string free_name(const agent::Path& folder, const agent::Path& like, bool always_number) {
  const std::string stem = like.stem().string();
  for (int number = always_number ? 1 : 0;; ++number) {
    std::string name =
        fmt::format("{}{}{}{}", stem.empty() || stem.starts_with('.') ? "_" : "", stem,
                    number == 0 ? "" : fmt::format("-{}", number), like.extension().string());
    if (!exists(symlink_status(folder / name))) {
      return name;
    }
  }
}

/// A wrapped server's images and embedded files get names that are free.
void save_embedded(const std::string& result, const agent::Path& folder, OutFolder& out) {
  constexpr std::size_t kMaxFiles = 100;
  std::size_t count = 0;
  for (const std::string_view item : hosting::items_of(text_at(result, {"content"}))) {
    const std::string type = string_at(item, {"type"});
    const std::string_view resource = text_at(item, {"resource"});
    const auto bytes = type == "image" ? agent::from_base64(string_at(item, {"data"}))
                       : text_at(resource, {"blob"}).empty()
                           ? string_at(resource, {"text"})
                           : agent::from_base64(string_at(resource, {"blob"}));
    if (!bytes || (type != "image" && type != "resource") || count++ >= kMaxFiles) {
      continue;
    }
    const bool is_jpeg = string_at(item, {"mimeType"}) == "image/jpeg";
    out.start_file(
        {type == "image"
             ? free_name(folder, is_jpeg ? "plot.jpeg" : "plot.png", true)
             : free_name(folder, path_in(string_at(resource, {"uri"})).filename(), false)});
    out.append(*bytes);
    out.end_file();
  }
}

void request_link(Client& client, const std::string& url) {
  client.start_request("GET", url.substr(url.find(std::string(kLinksPath) + "/")));
}

/// The built-in tools' files keep their paths, unless one was read from outside the working folder.
void save_linked(const std::string& list_url, const agent::Path& folder, OutFolder& out) {
  Client client = connect_to_agent();
  request_link(client, list_url);
  const auto list = base::Value::parse_json(client.receive_all(), "the list of files");
  // A plot must not take a name that a file is about to need.
  std::multimap<bool, base::Value> plots_last;
  for (const base::Value& file : list.items()) {
    plots_last.emplace(file["plot"].boolean(), file);
  }
  for (const auto& [is_plot, file] : plots_last) {
    const agent::Path workspace = "/workspace";
    agent::Path path =
        (workspace / file["path"].string()).lexically_normal().lexically_relative(workspace);
    if (is_plot) {
      path = free_name(folder, "plot" + path.extension().string(), true);
    } else if (*path.begin() == "..") {
      path = free_name(folder, path.filename(), false);
    }
    out.start_file({path});
    request_link(client, file["url"].string());
    for (std::string piece; !(piece = client.receive_piece()).empty();) {
      out.append(piece);
    }
    out.end_file();
  }
}

/// Both parts of a result get the description, within the room that is left for it.
std::string cut_for_result(const std::string& text) {
  constexpr std::size_t kMaxEscapedBytes = 800;
  for (std::size_t limit = kMaxEscapedBytes;; limit = limit * 3 / 4) {
    const std::string start = base::printable(text, limit);
    if (escaped_size(hosting::json_string(start)) <= kMaxEscapedBytes) {
      return text.size() > limit ? start + " and more\n" : start + "\n";
    }
  }
}

/// For the model. The user gets every note on stderr.
std::string describe(const OutFolder::Report& report, const agent::Path& folder) {
  std::ranges::for_each(report.notes, show_message);
  std::string lines;
  if (!report.saved.empty()) {
    lines = cut_for_result(fmt::format("Saved for the user in {}: {}", folder.string(),
                                       fmt::join(report.saved, ", ")));
  }
  if (!report.notes.empty()) {
    lines += cut_for_result(fmt::format("{}", fmt::join(report.notes, "\n")));
  }
  return lines;
}

}  // namespace

std::string save_files(const std::string& result, const agent::Path& folder, bool is_built_in) {
  const std::string_view outcome = is_built_in ? text_at(result, {"_meta", kOutcomeKey}) : "";
  OutFolder out(folder);
  if (!is_built_in) {
    save_embedded(result, folder, out);
  } else if (const std::string url = string_at(outcome, {"files_url"}); !url.empty()) {
    save_linked(url, folder, out);
  }
  const bool has_succeeded =
      text_at(result, {"isError"}) != "true" && text_at(outcome, {"cut_short"}) != "true";
  const std::string lines = describe(out.finish(has_succeeded), folder);
  if (lines.empty()) {
    return result;
  }
  std::string told = hosting::with_text_item(result, lines);
  if (is_built_in && !text_at(result, {"structuredContent"}).empty()) {
    const std::string notes = string_at(result, {"structuredContent", "notes"}) + lines;
    told = hosting::with_text_at(told, {"structuredContent", "notes"}, hosting::json_string(notes));
  }
  return told;
}

}  // namespace mayfly::api::cli
