#include "rootfs/guest/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>

#include "base/random.h"
#include "rootfs/guest/cache_limit.h"
#include "rootfs/guest/chunk.h"
#include "rootfs/guest/draft.h"
#include "rootfs/guest/folder.h"
#include "rootfs/guest/path.h"

namespace mayfly::rootfs {
namespace {

namespace wire = protocol::guest;
using base::ErrorKind;

constexpr std::size_t kMaxEntries = 100'000;
constexpr int kMaxDepth = 100;

/// For a file whose size shows only once it is read, such as those in /proc.
constexpr std::size_t kMaxUnsizedFile = 16 * base::kMiB;

wire::Entry entry_from(std::string name, const struct stat& status, bool is_link) {
  return {.name = std::move(name),
          .is_folder = S_ISDIR(status.st_mode),
          .is_link = is_link,
          .size = static_cast<std::uint64_t>(status.st_size),
          .mode = status.st_mode & ALLPERMS,
          .modified = static_cast<std::uint64_t>(std::max<time_t>(status.st_mtime, 0)),
          .nanoseconds = static_cast<std::uint32_t>(status.st_mtim.tv_nsec)};
}

/// Sets errno if it fails.
std::optional<wire::Entry> entry_at(int folder, const std::string& path) {
  struct stat status{};
  if (::fstatat(folder, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) < 0) {
    return std::nullopt;
  }
  const bool is_link = S_ISLNK(status.st_mode);
  if (struct stat target{}; is_link && ::fstatat(folder, path.c_str(), &target, 0) == 0) {
    status = target;
  }
  wire::Entry entry = entry_from(name_of(path), status, is_link);
  if (is_link) {
    std::array<char, PATH_MAX> text;
    const ssize_t size = ::readlinkat(folder, path.c_str(), text.data(), text.size());
    entry.target.assign(text.data(), std::max<ssize_t>(size, 0));
  }
  return entry;
}

wire::Entry entry_of(const std::string& path) {
  std::optional<wire::Entry> entry = entry_at(AT_FDCWD, path);
  if (!entry) {
    fail_on_path("find", path, errno);
  }
  return *std::move(entry);
}

/// It looks first, because merely opening a device or a FIFO has effects.
base::Fd open_regular(const std::string& path, struct stat& status) {
  if (::stat(path.c_str(), &status) < 0) {
    fail_on_path("read", path, errno);
  }
  require_regular("read", path, status.st_mode);
  base::Fd file = open_at(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  if (!file || ::fstat(file.get(), &status) < 0) {
    fail_on_path("read", path, errno);
  }
  require_regular("read", path, status.st_mode);
  return file;
}

std::string_view read_part(const base::Fd& file, const std::string& path, std::size_t limit) {
  const auto chunk = read_chunk(file, limit);
  if (!chunk && errno != EAGAIN) {
    fail_on_path("read", path, errno);
  }
  return chunk.value_or("");
}

std::string read_up_to(std::size_t limit, const base::Fd& file, const std::string& path) {
  std::string content;
  for (std::string_view part;
       content.size() < limit && !(part = read_part(file, path, limit - content.size())).empty();) {
    content += part;
  }
  return content;
}

/// `left` counts down the entries that the whole listing may still have.
void send_entries(Connection& agent, const wire::List& request, const std::string& prefix,
                  std::size_t& left) {
  const std::string path = whole_path(whole_path(request.path) + "/" + prefix);
  const base::Fd folder = open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
  if (!folder) {
    fail_on_path("list", path, errno);
  }
  if (std::ranges::count(prefix, '/') > kMaxDepth) {
    base::fail(ErrorKind::kTooLarge, "cannot list {}: it is more than {} folders deep",
               request.path, kMaxDepth);
  }
  std::vector<std::string> names;
  for_each_name(folder, path, [&](const char* name) {
    if (left-- == 0) {
      base::fail(ErrorKind::kTooLarge, "cannot list {}: it holds more than {} entries",
                 whole_path(request.path), kMaxEntries);
    }
    names.emplace_back(name);
  });
  std::ranges::sort(names);
  for (const std::string& name : names) {
    if (auto entry = entry_at(folder.get(), name)) {
      entry->name = prefix + name;
      agent.send(*entry);
      agent.flush_if_congested();
      if (request.recursive && entry->is_folder && !entry->is_link) {
        send_entries(agent, request, entry->name + "/", left);
      }
    } else if (errno != ENOENT) {
      fail_on_path("list", path, errno);
    }
  }
}

}  // namespace

void serve_file(Connection& agent, const wire::Put& request) {
  const std::string path = whole_path(request.path);
  if (request.is_folder) {
    while (!std::holds_alternative<wire::Done>(agent.receive())) {
    }
    if (!make_folders(path)) {
      fail_on_path("make", path, errno);
    }
    agent.send(entry_of(path));
    return;
  }
  if (request.path.ends_with('/')) {
    fail_on_path("write", path + "/", EISDIR);
  }
  Draft draft(path);
  wire::Message message;
  while (std::holds_alternative<wire::Data>(message = agent.receive())) {
    draft.append(std::get<wire::Data>(message).bytes);
  }
  expect<wire::Done>(std::move(message));
  if (request.modified) {
    draft.set_modified(*request.modified);
  }
  draft.publish(request.mode);
  agent.send(entry_of(path));
}

// The Entry has the size of what follows, whatever the file claims and however it grows.
void serve_file(Connection& agent, const wire::Get& request) {
  const std::string path = whole_path(request.path);
  struct stat status{};
  const base::Fd file = open_regular(path, status);
  wire::Entry entry = entry_from(name_of(path), status, entry_of(path).is_link);
  const bool is_unsized = entry.size == 0;
  entry.skipped = std::min(request.offset, entry.size);
  entry.size -= entry.skipped;
  if (entry.skipped > 0) {
    base::check(::lseek(file.get(), static_cast<off_t>(entry.skipped), SEEK_SET), "cannot read {}",
                path);
  }

  const std::size_t wanted =
      is_unsized ? kMaxUnsizedFile + 1 : std::min(entry.size, protocol::kChunkSize);
  const std::string start = read_up_to(wanted, file, path);
  if (start.size() > kMaxUnsizedFile) {
    base::fail(ErrorKind::kTooLarge, "cannot read {}: it gives no size, and holds over {} MiB",
               path, kMaxUnsizedFile / base::kMiB);
  }
  if (start.size() < wanted) {
    entry.size = start.size();
  }
  agent.send(entry);
  for (std::size_t sent = 0; sent < start.size(); sent += protocol::kChunkSize) {
    agent.send(wire::Data{start.substr(sent, protocol::kChunkSize)});
    agent.flush_if_congested();
  }

  CacheLimit cache;
  for (std::uint64_t sent = start.size(); sent < entry.size;) {
    const std::string_view part = read_part(file, path, entry.size - sent);
    if (part.empty()) {
      base::fail(ErrorKind::kConflict, "cannot read {}: it shrank meanwhile", path);
    }
    sent += part.size();
    cache.count(file, part.size());
    agent.send(wire::Data{std::string(part)});
    agent.flush_if_congested();
  }
}

void serve_file(Connection& agent, const wire::Stat& request) {
  agent.send(entry_of(whole_path(request.path)));
}

void serve_file(Connection& agent, const wire::List& request) {
  std::size_t left = kMaxEntries;
  send_entries(agent, request, "", left);
}

void serve_file(Connection&, const wire::Remove& request) {
  if (request.path.empty()) {
    base::fail(ErrorKind::kInvalid, "the path to remove cannot be empty");
  }
  remove_tree(whole_path(request.path));
}

void serve_file(Connection&, const wire::Symlink& request) {
  const std::string path = whole_path(request.path);
  if (!make_folders(folder_of(path))) {
    fail_on_path("make", path, errno);
  }
  // A link cannot replace a file, so it takes a passing name.
  const std::string passing = ".mayfly-" + base::random_hex(8);
  const base::Fd folder = open_at(AT_FDCWD, folder_of(path), O_PATH | O_DIRECTORY);
  if (!folder || ::symlinkat(request.target.c_str(), folder.get(), passing.c_str()) < 0) {
    fail_on_path("make", path, errno);
  }
  if (::renameat(folder.get(), passing.c_str(), folder.get(), name_of(path).c_str()) < 0) {
    const int code = errno;
    ::unlinkat(folder.get(), passing.c_str(), 0);
    fail_on_path("make", path, code);
  }
}

}  // namespace mayfly::rootfs
