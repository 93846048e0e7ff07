#include "api/cli/mcp/saving.h"

#include <fmt/format.h>

#include "agent/base64.h"
#include "api/cli/local_agent.h"
#include "api/cli/out_folder.h"
#include "api/http/query.h"
#include "api/mcp/json_text.h"
#include "api/mcp/tool_result.h"
#include "base/text.h"

namespace mayfly::api::cli {
namespace {

using mcp::string_at;
using mcp::text_at;

/// Our own tools' files keep their folders. Of anyone else's, only the last name is taken.
std::string name_for(const std::string& uri, bool is_our_own) {
  constexpr std::string_view kWorkspace = "file:///workspace/";
  const bool keeps_folders = is_our_own && uri.starts_with(kWorkspace);
  const std::string path = uri.substr(keeps_folders ? kWorkspace.size() : uri.rfind('/') + 1);
  try {
    return http::parse_query("path=" + path).at(0).second;
  } catch (const base::Error&) {
    return path;
  }
}

std::string free_plot_name(const agent::Path& folder, const std::string& type) {
  for (int number = 1;; ++number) {
    std::string name = fmt::format("plot-{}.{}", number, type == "image/jpeg" ? "jpeg" : "png");
    if (!exists(symlink_status(folder / name))) {
      return name;
    }
  }
}

void download(const std::string& url, OutFolder& out) {
  Client client = connect_to_agent();
  client.start_request("GET", url.substr(url.find(std::string(mcp::kLinksPath) + "/")));
  for (std::string piece; !(piece = client.receive_piece()).empty();) {
    out.append(piece);
  }
}

}  // namespace

std::string save_files(const std::string& result, const agent::Path& folder, bool is_our_own) {
  std::vector<std::string> saved;
  const auto save = [&](const std::string& name, const std::function<void(OutFolder&)>& fill) {
    OutFolder out(folder);
    out.start_file({name});
    fill(out);
    if (out.finish()) {
      saved.push_back(base::printable(name));
    }
  };
  std::vector<std::string> items;
  for (const std::string_view item : mcp::items_of(text_at(result, {"content"}))) {
    items.emplace_back(item);
    const std::string type = string_at(item, {"type"});
    const std::string_view resource = text_at(item, {"resource"});
    const auto bytes = type == "image" ? agent::from_base64(string_at(item, {"data"}))
                       : text_at(resource, {"blob"}).empty()
                           ? string_at(resource, {"text"})
                           : agent::from_base64(string_at(resource, {"blob"}));
    if (bytes && (type == "image" || type == "resource") &&
        saved.size() < mcp::ToolResult::kMaxFiles) {
      save(type == "image" ? free_plot_name(folder, string_at(item, {"mimeType"}))
                           : name_for(string_at(resource, {"uri"}), is_our_own),
           [&](OutFolder& out) { out.append(*bytes); });
    }
  }
  for (const std::string_view file :
       mcp::items_of(text_at(result, {"structuredContent", "files"}))) {
    if (const std::string url = string_at(file, {"url"}); is_our_own && !url.empty()) {
      save(string_at(file, {"path"}), std::bind_front(download, url));
    }
  }
  if (saved.empty()) {
    return result;
  }
  const std::string line =
      fmt::format("Saved for the user in {}: {}", folder.string(), fmt::join(saved, ", "));
  items.push_back(mcp::with_text_at(R"({"type":"text"})", {"text"}, mcp::json_string(line)));
  return mcp::with_text_at(result, {"content"}, mcp::array_of(items));
}

}  // namespace mayfly::api::cli
