#include "api/http/file_routes.h"

#include <charconv>

#include <nlohmann/json.hpp>

#include "agent/guest/guest_files.h"
#include "agent/sandbox/fields.h"
#include "api/wire/sandbox_json.h"

namespace mayfly::api::http {
namespace {

using base::ErrorKind;

constexpr std::string_view kBytesType = "application/octet-stream";
constexpr std::string_view kJsonType = "application/json";

/// About what the longest listing takes.
constexpr std::size_t kListingBytes = 16 * base::kMiB;

/// A path in a sandbox that is in use.
struct Place {
  std::string path;
  agent::Sandbox::Use use;

  agent::Vm& vm() const { return *use.vm(); }
};

/// `action`, unless it is empty, goes on record.
Task<Place> reach(Request& request, std::string_view action = {}) {
  const agent::SandboxRef sandbox = request.sandbox();
  std::string path = request.query("path").value_or("");
  if (!agent::is_path(path)) {
    base::fail(ErrorKind::kInvalid,
               "\"path\" must be in the query, with under 4096 bytes and no NUL");
  }
  agent::Sandbox::Use use = co_await sandbox->use(request.caller);
  if (!action.empty()) {
    base::Json details = sandbox->audit_details();
    details["path"] = path;
    request.agent.audit().record(request.caller, action, details);
  }
  Place place{std::move(path), std::move(use)};
  co_return place;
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
  base::Json json = describe(entry);
  if (!entry.target.empty()) {
    json["target"] = entry.target;
  }
  return json;
}

Task<> put_link(Request& request, std::string target) {
  if (!agent::is_path(target)) {
    base::fail(ErrorKind::kInvalid, "\"link\" must be a path, with under 4096 bytes and no NUL");
  }
  protocol::guest::Symlink link{.target = std::move(target), .as_root = request.flag("as_root")};
  const Place place = co_await reach(request, "file.write");
  link.path = place.path;
  co_await agent::make_guest_link(place.vm(), link);
  const agent::Entry entry = co_await agent::describe_guest_file(place.vm(), place.path);
  co_await request.reply(entry_json(entry));
}

}  // namespace

Task<> get_file(Request& request) {
  const Place place = co_await reach(request, "file.read");
  const agent::Sink send = [&](std::string bytes) {
    return request.exchange.reply_piece(kBytesType, std::move(bytes), false);
  };
  // After a failure the last chunk is missing, so no client takes a part for the whole.
  co_await agent::read_guest_file(place.vm(), place.path, send);
  co_await request.exchange.reply_piece(kBytesType, "", true);
}

Task<> put_file(Request& request) {
  if (auto target = request.query("link")) {
    co_await put_link(request, *std::move(target));
    co_return;
  }
  protocol::guest::Put put{.mode = request.query("mode").transform(read_mode),
                           .is_folder = request.flag("folder"),
                           .as_root = request.flag("as_root")};
  if (const auto modified = request.number("mtime_ns", 0, INT64_MAX)) {
    put.modified.emplace(*modified);
  }
  const Place place = co_await reach(request, "file.write");
  if (const std::uint64_t disk = place.vm().spec().disk_bytes;
      request.exchange.head().content_length > disk) {
    base::fail(ErrorKind::kTooLarge, "the file is larger than the sandbox's disk of {} MiB",
               disk / base::kMiB);
  }
  put.path = place.path;
  const agent::Source body = [&] { return request.exchange.read_some_in_time(); };
  const agent::Entry entry = co_await agent::write_guest_file(place.vm(), put, body);
  co_await request.reply(entry_json(entry));
}

Task<> delete_file(Request& request) {
  protocol::guest::Remove remove{.as_root = request.flag("as_root")};
  const Place place = co_await reach(request, "file.remove");
  remove.path = place.path;
  co_await agent::remove_guest_file(place.vm(), remove);
  co_await request.reply_no_content();
}

Task<> get_entry(Request& request) {
  const Place place = co_await reach(request);
  const agent::Entry entry = co_await agent::describe_guest_file(place.vm(), place.path);
  co_await request.reply(entry_json(entry));
}

Task<> get_folder(Request& request) {
  request.hold(kListingBytes);
  protocol::guest::List list{.recursive = request.flag("recursive")};
  const Place place = co_await reach(request);
  list.path = place.path;
  const std::vector<agent::Entry> entries = co_await agent::list_guest_folder(place.vm(), list);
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
