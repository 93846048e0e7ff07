#include "api/cli/mcp/saving.h"

#include <algorithm>

#include <fmt/format.h>

#include "agent/base64.h"
#include "api/cli/local_agent.h"
#include "api/cli/out_folder.h"
#include "api/cli/status_line.h"
#include "api/http/query.h"
#include "api/mcp/json_text.h"
#include "api/mcp/tool_result.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

using mcp::string_at;
using mcp::text_at;

agent::Path path_in(const std::string& uri) {
  try {
    return http::parse_query("path=" + uri).at(0).second;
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

/// Our own tools' files keep their paths. Anybody else's get a name that is free.
std::string name_for(std::string_view item, const agent::Path& folder, bool is_our_own) {
  if (string_at(item, {"type"}) == "image") {
    return free_name(
        folder, string_at(item, {"mimeType"}) == "image/jpeg" ? "plot.jpeg" : "plot.png", true);
  }
  const agent::Path path = path_in(string_at(item, {"resource", "uri"}));
  return is_our_own ? path.lexically_relative("file:///workspace").string()
                    : free_name(folder, path.filename(), false);
}

void download(const std::string& url, OutFolder& out) {
  Client client = connect_to_agent();
  client.start_request("GET", url.substr(url.find(std::string(mcp::kLinksPath) + "/")));
  for (std::string piece; !(piece = client.receive_piece()).empty();) {
    out.append(piece);
  }
}

/// For the model. The user gets every note on stderr.
std::string describe(const OutFolder::Report& report, const agent::Path& folder) {
  constexpr std::size_t kMaxBytes = 2 * base::kKiB;
  std::ranges::for_each(report.notes, show_message);
  const auto cut = [](const std::string& text) {
    return base::printable(text, kMaxBytes) + (text.size() > kMaxBytes ? " and more" : "");
  };
  std::string lines = cut(fmt::format("{}", fmt::join(report.notes, "\n")));
  if (report.saved.empty()) {
    return lines;
  }
  return fmt::format("Saved for the user in {}: {}{}{}", folder.string(),
                     cut(fmt::format("{}", fmt::join(report.saved, ", "))),
                     lines.empty() ? "" : "\n", lines);
}

}  // namespace

std::string save_files(const std::string& result, const agent::Path& folder, bool is_our_own) {
  OutFolder out(folder);
  std::size_t count = 0;
  std::vector<std::string> items;
  for (const std::string_view item : mcp::items_of(text_at(result, {"content"}))) {
    items.emplace_back(item);
    const std::string type = string_at(item, {"type"});
    const std::string_view resource = text_at(item, {"resource"});
    const auto bytes = type == "image" ? agent::from_base64(string_at(item, {"data"}))
                       : text_at(resource, {"blob"}).empty()
                           ? string_at(resource, {"text"})
                           : agent::from_base64(string_at(resource, {"blob"}));
    if (bytes && (type == "image" || type == "resource") && count++ < 100) {
      out.start_file({name_for(item, folder, is_our_own)});
      out.append(*bytes);
      out.end_file();
    }
  }
  for (const std::string_view file :
       mcp::items_of(text_at(result, {"structuredContent", "files"}))) {
    if (const std::string url = string_at(file, {"url"}); is_our_own && !url.empty()) {
      out.start_file({string_at(file, {"path"})});
      download(url, out);
    }
  }
  const std::string lines = describe(out.finish(text_at(result, {"isError"}) != "true"), folder);
  if (lines.empty()) {
    return result;
  }
  items.push_back(mcp::with_text_at(R"({"type":"text"})", {"text"}, mcp::json_string(lines)));
  return mcp::with_text_at(result, {"content"}, mcp::array_of(items));
}

}  // namespace mayfly::api::cli
