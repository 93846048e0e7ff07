#include "api/mcp/tool_result.h"

#include <nlohmann/json.hpp>

#include "agent/base64.h"
#include "api/cli/client.h"
#include "api/http/run_reply.h"
#include "api/mcp/json_text.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

std::string text_item(std::string_view text) {
  return base::to_json_text({{"type", "text"}, {"text", text}});
}

std::string uri_of(const std::string& path) {
  std::string uri = "file://";
  for (const agent::Path& name : (agent::Path("/workspace") / path).relative_path()) {
    uri += "/" + cli::url_encoded(name.string());
  }
  return uri;
}

std::string inline_item(const std::string& path, const std::string& bytes, bool as_content) {
  const std::string_view type = http::mime_type_of(path);
  const bool is_text = !bytes.contains('\0') && is_utf8(bytes);
  if (as_content && (type == "image/png" || type == "image/jpeg")) {
    return base::to_json_text(
        {{"type", "image"}, {"mimeType", type}, {"data", agent::to_base64(bytes)}});
  }
  if (as_content && is_text) {
    return text_item(bytes);
  }
  const base::Json resource = {
      {"uri", uri_of(path)},
      {"mimeType", type},
      {is_text ? "text" : "blob", is_text ? bytes : agent::to_base64(bytes)}};
  return base::to_json_text({{"type", "resource"}, {"resource", resource}});
}

void add_section(std::string& text, std::string_view title, std::string_view body) {
  if (!body.empty()) {
    text += text.empty() || text.ends_with('\n') ? "" : "\n";
    text.append(title).append(body);
  }
}

}  // namespace

std::string text_result(std::string_view text, bool is_error) {
  return fmt::format(R"({{"content":[{}],"isError":{}}})", text_item(text), is_error);
}

Task<> ToolResult::add(agent::Event event) {
  namespace guest = protocol::guest;
  if (const auto* out = std::get_if<guest::Stdout>(&event)) {
    stdout_.append(out->bytes);
  } else if (const auto* err = std::get_if<guest::Stderr>(&event)) {
    stderr_.append(err->bytes);
  } else if (auto* result = std::get_if<guest::Result>(&event)) {
    co_await add_result(std::move(*result));
  } else if (auto* file = std::get_if<guest::File>(&event)) {
    co_await end_file();
    if (++file_count_ <= kMaxFiles) {
      file_ = File{std::move(file->path)};
    }
  } else if (auto* data = std::get_if<guest::Data>(&event); data != nullptr && file_) {
    co_await add_data(std::move(data->bytes));
  } else if (auto* outcome = std::get_if<agent::Outcome>(&event)) {
    outcome_ = std::move(*outcome);
  }
}

Task<std::string> ToolResult::finish_run() {
  co_await end_file();
  const bool truncated = outcome_.truncated || file_count_ > kMaxFiles ||
                         stdout_.is_longer_than(kMaxCharacters) ||
                         stderr_.is_longer_than(kMaxCharacters);
  const base::Json structured = {{"stdout", stdout_.text_of(kMaxCharacters)},
                                 {"stderr", stderr_.text_of(kMaxCharacters)},
                                 {"exit_code", outcome_.exit_code},
                                 {"timed_out", outcome_.timed_out},
                                 {"truncated", truncated},
                                 {"egress_denied", http::outcome_json(outcome_)["egress_denied"]}};
  items_.insert(items_.begin(), text_item(summary()));
  co_return fmt::format(R"({{"content":{},"structuredContent":{},"isError":{}}})", array_of(items_),
                        with_text_at(base::to_json_text(structured), {"files"}, array_of(entries_)),
                        outcome_.exit_code != 0);
}

Task<std::string> ToolResult::finish_read() {
  file_->form = Form::kContent;
  co_await end_file();
  if (!file_lines_.empty()) {
    items_.insert(items_.begin(), text_item(file_lines_));
  }
  co_return fmt::format(R"({{"content":{},"isError":false}})", array_of(items_));
}

Task<> ToolResult::add_result(protocol::guest::Result result) {
  for (const std::string extension : {"png", "jpeg"}) {
    const auto image = result.formats.find("image/" + extension);
    auto bytes = image == result.formats.end() ? std::nullopt : agent::from_base64(image->second);
    if (!bytes) {
      continue;
    }
    if (++file_count_ <= kMaxFiles) {
      file_ = File{fmt::format("plot-{}.{}", ++plot_count_, extension), Form::kContent};
      co_await add_data(*std::move(bytes));
      co_await end_file();
    }
    co_return;
  }
  values_.append(result.formats["text/plain"] + "\n");
}

Task<> ToolResult::add_data(std::string bytes) {
  file_->size += bytes.size();
  file_->held += bytes;
  if (file_->link || inline_bytes_ + file_->size > kMaxInlineBytes) {
    co_await move_to_link();
  }
}

Task<> ToolResult::move_to_link() {
  if (!file_->link) {
    file_->link = links_.add(client_.caller().tenant);
  }
  std::string bytes = std::exchange(file_->held, "");
  co_await links_.append(*file_->link, std::move(bytes));
}

Task<> ToolResult::end_file() {
  if (!file_) {
    co_return;
  }
  std::string item = inline_item(file_->path, file_->held, file_->form == Form::kContent);
  if (!file_->link && inline_bytes_ + item.size() > kMaxInlineBytes) {
    co_await move_to_link();
  }
  const File file = *std::exchange(file_, std::nullopt);
  const std::string line = fmt::format("{} ({} bytes)", base::printable(file.path), file.size);
  base::Json entry = {{"path", file.path}, {"size", file.size}};
  if (!file.link) {
    inline_bytes_ += item.size();
    items_.push_back(std::move(item));
    if (file.form == Form::kContent) {
      co_return;
    }
    file_lines_ += line + "\n";
  } else if (const auto link = file.link->lock()) {
    const std::string url =
        fmt::format("{}{}/{}/{}", client_.agent_url(), kLinksPath, link->id,
                    cli::url_encoded(agent::Path(file.path).filename().string()));
    entry["url"] = url;
    file_lines_ += fmt::format("{}, for {} minutes at {}\n", line, Links::kLifetime.count(), url);
    if (has_link_items_) {
      items_.push_back(base::to_json_text({{"type", "resource_link"},
                                           {"uri", url},
                                           {"name", file.path},
                                           {"mimeType", http::mime_type_of(file.path)},
                                           {"size", file.size}}));
    }
  } else {
    file_lines_ += line + " is too large to return\n";
    co_return;
  }
  entries_.push_back(base::to_json_text(entry));
}

std::string ToolResult::summary() const {
  std::string text = stdout_.text_of(kMaxCharacters);
  add_section(text, "", values_.text_of(kMaxCharacters));
  add_section(text, "[stderr]\n", stderr_.text_of(kMaxCharacters));
  if (outcome_.timed_out) {
    add_section(text, "", "[the time ran out; timeout_seconds gives more]\n");
  } else if (outcome_.exit_code != 0) {
    add_section(text, "", fmt::format("[exit code {}]\n", outcome_.exit_code));
  }
  for (const auto& [destination, reason] : outcome_.denied) {
    add_section(text, "",
                fmt::format("[the network denied {}; only the user can allow it]\n", destination));
  }
  add_section(text, "[files]\n", file_lines_);
  if (file_count_ > kMaxFiles) {
    add_section(text, "",
                fmt::format("[{} more files were left out; pack them into an archive]\n",
                            file_count_ - kMaxFiles));
  }
  add_section(text, "[note]\n", notes_);
  return text.empty() ? "[no output]" : text;
}

}  // namespace mayfly::api::mcp
