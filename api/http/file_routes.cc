// Files in a sandbox.

#include <charconv>

#include <nlohmann/json.hpp>

#include "agent/sandbox/fields.h"
#include "api/http/handlers.h"

namespace mayfly::api::http {
namespace {

using base::ErrorKind;

constexpr std::string_view kBytesType = "application/octet-stream";
constexpr std::string_view kJsonType = "application/json";

/// About what the longest listing takes.
constexpr std::size_t kListingBytes = 16 * base::kMiB;

std::string read_path(const Request& request) {
  std::string path = request.query("path").value_or("");
  if (!agent::is_path(path)) {
    base::fail(ErrorKind::kInvalid,
               "\"path\" must be in the query, with under 4096 bytes and no NUL");
  }
  return path;
}

std::uint32_t read_mode(std::string_view text) {
  std::uint32_t mode = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), mode, 8);
  if (error != std::errc() || end != text.end() || mode > 07777) {
    base::fail(ErrorKind::kInvalid, "\"mode\" must be in octal, such as 644");
  }
  return mode;
}

base::Json entry_json(const agent::Entry& entry) {
  base::Json json = {{"name", entry.name},
                     {"is_dir", entry.is_folder},
                     {"is_link", entry.is_link},
                     {"size", entry.size},
                     {"mode", fmt::format("{:04o}", entry.mode)},
                     {"mtime", entry.modified},
                     {"mtime_nanoseconds", entry.nanoseconds}};
  if (!entry.target.empty()) {
    json["target"] = entry.target;
  }
  return json;
}

Task<agent::Entry> put_link(Request& request, const agent::SandboxHandle& sandbox,
                            std::string target) {
  if (!agent::is_path(target)) {
    base::fail(ErrorKind::kInvalid, "\"link\" must be a path, with under 4096 bytes and no NUL");
  }
  return sandbox.make_link({.path = read_path(request),
                            .target = std::move(target),
                            .as_root = request.flag("as_root")});
}

Task<agent::Entry> put_content(Request& request, const agent::SandboxHandle& sandbox) {
  protocol::guest::Put put{.path = read_path(request),
                           .mode = request.query("mode").transform(read_mode),
                           .is_folder = request.flag("folder"),
                           .as_root = request.flag("as_root")};
  if (const auto modified = request.number("mtime_ns", 0, INT64_MAX)) {
    put.modified.emplace(*modified);
  }
  return sandbox.write_file(std::move(put), request.exchange.head().content_length,
                            [&] { return request.exchange.read_some_in_time(); });
}

}  // namespace

Task<> get_file(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const agent::Sink send = [&](std::string bytes) {
    return request.exchange.reply_piece(kBytesType, std::move(bytes), false);
  };
  // After a failure the last chunk is missing, so no client takes a part for the whole.
  co_await sandbox.read_file(read_path(request), send);
  co_await request.exchange.reply_piece(kBytesType, "", true);
}

Task<> put_file(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const auto target = request.query("link");
  auto putting = target ? put_link(request, sandbox, *target) : put_content(request, sandbox);
  const agent::Entry entry = co_await std::move(putting);
  co_await request.reply(entry_json(entry));
}

Task<> delete_file(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const protocol::guest::Remove remove{.path = read_path(request),
                                       .as_root = request.flag("as_root")};
  co_await sandbox.remove_file(remove);
  co_await request.reply_no_content();
}

Task<> get_entry(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  const agent::Entry entry = co_await sandbox.describe_file(read_path(request));
  co_await request.reply(entry_json(entry));
}

Task<> get_folder(Request& request) {
  const agent::SandboxHandle sandbox = co_await request.sandbox();
  request.hold(kListingBytes);
  const protocol::guest::List list{.path = read_path(request),
                                   .recursive = request.flag("recursive")};
  const std::vector<agent::Entry> entries = co_await sandbox.list_folder(list);
  // In pieces, since a long list would otherwise hold up the loop.
  std::string piece = R"({"entries":[)";
  for (const agent::Entry& entry : entries) {
    piece += (&entry == entries.data() ? "" : ",") + base::to_json_text(entry_json(entry));
    if (piece.size() >= protocol::kChunkSize) {
      co_await request.exchange.reply_piece(kJsonType, std::move(piece), false);
      piece.clear();
    }
  }
  co_await request.exchange.reply_piece(kJsonType, piece + "]}\n", true);
}

}  // namespace mayfly::api::http
