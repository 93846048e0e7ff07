#include "image/layer.h"

#include <archive_entry.h>
#include <linux/capability.h>

#include <algorithm>
#include <utility>

#include "image/path.h"
#include "image/tar.h"

namespace mayfly::image {
namespace {

constexpr std::string_view kWhiteoutPrefix = ".wh.";
constexpr std::string_view kOpaqueMarker = ".wh..wh..opq";

std::string_view view_of(const char* text) { return text != nullptr ? text : ""; }

std::uint32_t owner_id(std::int64_t id, std::string_view path) {
  if (!std::in_range<std::uint32_t>(id)) {
    base::fail(base::ErrorKind::kInvalid, "{} has the owner or group {}, which is not 32 bits",
               in_quotes(path), id);
  }
  return static_cast<std::uint32_t>(id);
}

std::string capability_of(archive_entry* entry) {
  const char* name = nullptr;
  const void* value = nullptr;
  std::size_t size = 0;
  for (int left = ::archive_entry_xattr_reset(entry); left > 0; --left) {
    ::archive_entry_xattr_next(entry, &name, &value, &size);
    if (view_of(name) == "security.capability" && size > 0 && size <= XATTR_CAPS_SZ) {
      return {static_cast<const char*>(value), size};
    }
  }
  return "";
}

Node node_of(archive_entry* entry, std::string_view path) {
  Node node{.attributes = {.mode = ::archive_entry_mode(entry),
                           .uid = owner_id(::archive_entry_uid(entry), path),
                           .gid = owner_id(::archive_entry_gid(entry), path),
                           .mtime = {.tv_sec = ::archive_entry_mtime(entry),
                                     .tv_nsec = ::archive_entry_mtime_nsec(entry)},
                           .capability = capability_of(entry)}};
  if (node.is(S_IFREG)) {
    node.size = ::archive_entry_size(entry);
  } else if (node.is(S_IFLNK)) {
    node.attributes.mode = S_IFLNK | 0777;
    node.target = view_of(::archive_entry_symlink(entry));
    if (node.target.empty() || node.target.size() > kMaxPathBytes) {
      base::fail(base::ErrorKind::kInvalid, "the target of the symlink {} must be 1 to {} bytes",
                 in_quotes(path), kMaxPathBytes);
    }
  }
  return node;
}

/// Returns whether `path` belongs to the layer's bookkeeping, which never reaches the disk.
bool apply_whiteout(std::string_view path, Tree& tree) {
  const auto names = names_from_root(path);
  std::string folder;
  for (const std::string_view& name : names) {
    if (!name.starts_with(kWhiteoutPrefix)) {
      folder.append(name).push_back('/');
      continue;
    }
    if (&name == &names.back()) {
      tree.hide(folder, name == kOpaqueMarker ? std::nullopt
                                              : std::optional(name.substr(kWhiteoutPrefix.size())));
    }
    return true;
  }
  return false;
}

void spool_contents(Tar& tar, Node& node, Spool& spool, std::span<char> buffer) {
  for (std::uint64_t offset = 0; offset < node.size; offset += buffer.size()) {
    const std::string_view bytes =
        tar.read(buffer.first(std::min(buffer.size(), node.size - offset)));
    spool.append(node.runs, offset, bytes);
    if (bytes.size() < buffer.size()) {
      break;
    }
  }
}

}  // namespace

void apply_layer(const std::string& file, Tree& tree, Spool& spool, Budget& budget) {
  Tar tar(file, budget);
  std::vector<char> buffer(64 * kBlockBytes);
  while (archive_entry* entry = tar.next()) {
    const std::string_view path = view_of(::archive_entry_pathname(entry));
    budget.path_bytes.spend(path.size() + view_of(::archive_entry_symlink(entry)).size());
    if (apply_whiteout(path, tree)) {
      continue;
    }
    if (const char* target = ::archive_entry_hardlink(entry)) {
      tree.add_hard_link(path, target);
    } else {
      Node node = node_of(entry, path);
      spool_contents(tar, node, spool, buffer);
      tree.add(path, std::move(node));
    }
  }
  tree.finish_layer();
}

}  // namespace mayfly::image
