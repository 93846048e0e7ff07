#include "agent/store/state_folder.h"

#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/units.h"

namespace mayfly::agent {
namespace {

constexpr const char* kLockFile = "agent.lock";
constexpr const char* kAddressFile = "agent.json";
constexpr unsigned kAddressVersion = 1;

/// A POSIX lock ends with its process, and tells anyone who asks which process that is. Its first
/// byte means "owned" and its second "ready", so a crashed agent's address is never believed.
struct flock byte_lock(off_t byte, short type = F_WRLCK) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

constexpr off_t kOwned = 0;
constexpr off_t kReady = 1;

std::optional<pid_t> holder_of(const base::Fd& file, off_t byte) {
  struct flock lock = byte_lock(byte);
  base::check(::fcntl(file.get(), F_GETLK, &lock), "cannot test the lock on the state folder");
  return lock.l_type == F_UNLCK ? std::nullopt : std::optional(lock.l_pid);
}

std::optional<std::string> read_url(const Path& path) {
  const base::Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) {
    return std::nullopt;
  }
  const std::string text = base::read_all(file.get(), base::kPageSize, path.string());
  return base::Value::parse_json(text, path.string())["url"].string();
}

}  // namespace

StateFolder::StateFolder(Path path) : path_(std::move(path)) {
  make_private_folder(path_);
  lock_ = base::open_file(path_ / kLockFile, O_RDWR | O_CREAT);
  const struct flock lock = byte_lock(kOwned);
  if (::fcntl(lock_.get(), F_SETLK, &lock) < 0) {
    if (errno != EAGAIN && errno != EACCES) {
      base::fail_errno("cannot lock {}", path_.string());
    }
    base::fail(base::ErrorKind::kConflict,
               "another agent is using {}. End it with `mayfly stop`, or pass another --state-dir",
               path_.string());
  }
}

void StateFolder::announce(const std::string& url) {
  base::replace_file(path_ / kAddressFile,
                     fmt::format("{{\"version\": {}, \"url\": \"{}\"}}\n", kAddressVersion, url));
  const struct flock lock = byte_lock(kReady);
  base::check(::fcntl(lock_.get(), F_SETLK, &lock), "cannot lock {}", path_.string());
}

void StateFolder::withdraw() { ::unlink((path_ / kAddressFile).c_str()); }

std::optional<RunningAgent> find_agent(const Path& state_folder) {
  if (!exists(state_folder / kLockFile)) {
    return std::nullopt;
  }
  const base::Fd lock = base::open_file(state_folder / kLockFile);
  const auto owner = holder_of(lock, kOwned);
  if (!owner) {
    return std::nullopt;
  }
  const bool was_ready = holder_of(lock, kReady).has_value();
  const auto url = was_ready ? read_url(state_folder / kAddressFile) : std::nullopt;
  return RunningAgent{.pid = *owner, .url = url, .is_stopping = was_ready && !url};
}

}  // namespace mayfly::agent
