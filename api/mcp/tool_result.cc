#include "api/mcp/tool_result.h"

#include <algorithm>
#include <functional>

#include <nlohmann/json.hpp>

#include "agent/net/base64.h"
#include "agent/sandbox/fields.h"
#include "api/wire/run_reply.h"
#include "base/text.h"

namespace mayfly::api::mcp {
namespace {

constexpr std::size_t kWhole = 100;

base::Json text_item(std::string_view text) { return {{"type", "text"}, {"text", text}}; }

std::string plain_result(const std::vector<std::string_view>& texts, bool is_error) {
  base::Json result = {{"content", base::Json::array()}, {"isError", is_error}};
  for (const std::string_view text : texts) {
    result["content"].push_back(text_item(text));
  }
  return base::to_json_text(result);
}

/// `render` is given the percentage of its material that it may use.
std::string fitted(const std::function<std::string(std::size_t)>& render) {
  for (std::size_t percent = kWhole;; percent = percent * 9 / 10) {
    if (std::string json = render(percent); escaped_size(json) <= kMaxResultBytes || percent == 0) {
      return json;
    }
  }
}

std::size_t characters_at(std::size_t percent) {
  return ToolResult::kMaxCharacters * percent / kWhole;
}

void add_section(std::string& text, std::string_view title, std::string_view body) {
  if (!body.empty()) {
    text += text.empty() || text.ends_with('\n') ? "" : "\n";
    text.append(title).append(body);
  }
}

/// Up to the last whole line if that loses little, and otherwise to the last whole character.
std::string_view cut_cleanly(std::string_view text) {
  if (const std::size_t end = text.rfind('\n'); end != text.npos && end > text.size() / 2) {
    return text.substr(0, end + 1);
  }
  const std::size_t whole = WholeCharacters().pass(text).size();
  return whole > 0 ? text.substr(0, whole) : text;
}

}  // namespace

std::string text_result(std::string_view text, bool is_error) {
  ClippedOutput clipped(8 * ToolResult::kMaxCharacters);
  clipped.append(text);
  return fitted([&](std::size_t percent) {
    return plain_result({clipped.text_of(2 * characters_at(percent))}, is_error);
  });
}

std::string file_part_result(std::string_view part, std::uint64_t offset, std::uint64_t file_size,
                             const std::string& notes) {
  return fitted([&](std::size_t percent) {
    std::string_view shown = part.substr(0, part.size() * percent / kWhole);
    // A range that the model chose is cut only where it would split a character.
    if (shown.size() < part.size()) {
      shown = cut_cleanly(shown);
    } else if (const std::size_t whole = WholeCharacters().pass(shown).size();
               whole > 0 && offset + shown.size() < file_size) {
      shown = shown.substr(0, whole);
    }
    const std::uint64_t end = offset + shown.size();
    std::string note =
        notes + (agent::is_utf8(shown) ? "" : "[bytes that are not UTF-8 show as U+FFFD]\n");
    if (end < file_size) {
      note += fmt::format("[bytes {} to {} of {}; read on with offset {}]\n", offset, end,
                          file_size, end);
    } else if (shown.empty()) {
      return plain_result({fmt::format("{}[the file has {} bytes]\n", notes, file_size)}, false);
    }
    return note.empty() ? plain_result({shown}, false) : plain_result({shown, note}, false);
  });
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
    co_await files_.start_file(std::move(file->path), false);
  } else if (auto* data = std::get_if<guest::Data>(&event)) {
    co_await files_.append(std::move(data->bytes));
  } else if (auto* outcome = std::get_if<agent::Outcome>(&event)) {
    outcome_ = std::move(*outcome);
  }
}

Task<> ToolResult::add_result(protocol::guest::Result result) {
  for (const std::string extension : {"png", "jpeg"}) {
    const auto image = result.formats.find("image/" + extension);
    auto bytes = image == result.formats.end() ? std::nullopt : agent::from_base64(image->second);
    if (bytes) {
      co_await files_.start_file(fmt::format("plot-{}.{}", ++plot_count_, extension), true);
      co_await files_.append(*std::move(bytes));
      co_return;
    }
  }
  values_.append(result.formats["text/plain"] + "\n");
}

Task<std::string> ToolResult::finish_run() {
  if (outcome_.timed_out) {
    add_note("The time ran out. timeout_seconds gives more.\n");
  }
  for (const auto& [destination, reason] : outcome_.denied) {
    add_note(fmt::format("The network denied {}. Only the user can allow it.\n", destination));
  }
  return finish(true);
}

Task<std::string> ToolResult::finish(bool is_run) {
  co_await files_.finish();
  add_note(files_.notes());
  const std::string result =
      fitted([&](std::size_t percent) { return without_images(percent, is_run); });
  const auto others = items_of(text_at(result, {"content"}));
  std::vector<std::string> items(others.begin(), others.end());
  for (auto place = items.begin(); const std::string& image : files_.images()) {
    const base::Json item = {
        {"type", "image"}, {"mimeType", image_type_of(image)}, {"data", agent::to_base64(image)}};
    place = items.insert(place + 1, base::to_json_text(item));
  }
  co_return with_text_at(result, {"content"}, array_of(items));
}

std::string ToolResult::without_images(std::size_t percent, bool is_run) const {
  base::Json result = {{"content", base::Json::array({text_item(text(percent))})},
                       {"isError", outcome_.exit_code != 0}};
  for (const auto& file : files_shown(percent)) {
    if (has_link_items_ && !file.is_plot) {
      result["content"].push_back({{"type", "resource_link"},
                                   {"uri", file.url},
                                   {"name", file.path},
                                   {"mimeType", mime_type_of(file.path)},
                                   {"size", file.size}});
    }
  }
  if (is_run && files_.images().empty()) {
    result["structuredContent"] = structured(percent);
  }
  base::Json& outcome = result["_meta"][std::string(kOutcomeKey)];
  outcome = {{"exit_code", outcome_.exit_code}, {"timed_out", outcome_.timed_out}};
  if (outcome_.truncated) {
    outcome["cut_short"] = true;
  }
  if (!files_.list_url().empty()) {
    outcome["files_url"] = files_.list_url();
  }
  return base::to_json_text(result);
}

std::string ToolResult::text(std::size_t percent) const {
  const std::size_t characters = characters_at(percent);
  std::string text = stdout_.text_of(characters);
  add_section(text, "", values_.text_of(characters));
  add_section(text, "[stderr]\n", stderr_.text_of(characters));
  if (outcome_.exit_code != 0 && !outcome_.timed_out) {
    add_section(text, "", fmt::format("[exit code {}]\n", outcome_.exit_code));
  }
  std::string lines;
  for (const auto& file : files_shown(percent)) {
    lines += fmt::format("{} ({} bytes) {}\n", base::printable(file.path), file.size, file.url);
  }
  if (const std::size_t more = files_.files().size() - files_shown(percent).size(); more > 0) {
    lines += fmt::format("and {} more. All are listed at {}\n", more, files_.list_url());
  }
  add_section(text, fmt::format("[files, for {} minutes]\n", FileLinks::kLifetime.count()), lines);
  add_section(text, "[notes]\n", notes_.text_of(characters));
  return text.empty() ? "[no output]" : text;
}

base::Json ToolResult::structured(std::size_t percent) const {
  const std::size_t characters = characters_at(percent);
  const std::size_t more_files = files_.files().size() - files_shown(percent).size();
  base::Json json = {
      {"stdout", stdout_.text_of(characters)},
      {"stderr", stderr_.text_of(characters)},
      {"exit_code", outcome_.exit_code},
      {"timed_out", outcome_.timed_out},
      {"truncated", outcome_.truncated || more_files > 0 || stdout_.is_longer_than(characters) ||
                        stderr_.is_longer_than(characters) || values_.is_longer_than(characters)},
      {"egress_denied", outcome_json(outcome_)["egress_denied"]},
      {"files", base::Json::array()}};
  if (std::string value = values_.text_of(characters); !value.empty()) {
    value.pop_back();
    json["value"] = value;
  }
  if (const std::string notes = notes_.text_of(characters); !notes.empty()) {
    json["notes"] = notes;
  }
  for (const auto& file : files_shown(percent)) {
    json["files"].push_back({{"path", file.path}, {"size", file.size}, {"url", file.url}});
  }
  if (more_files > 0) {
    json["more_files"] = more_files;
    json["files_url"] = files_.list_url();
  }
  return json;
}

std::span<const ResultFiles::File> ToolResult::files_shown(std::size_t percent) const {
  const std::span all(files_.files());
  return all.first(std::min(all.size(), kMaxNamedFiles * percent / kWhole));
}

}  // namespace mayfly::api::mcp
