#include "rootfs/guest/background.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <filesystem>
#include <ranges>
#include <set>

#include "base/file.h"
#include "base/text.h"
#include "rootfs/guest/defaults.h"

namespace mayfly::rootfs {
namespace {

constexpr std::size_t kMaxListed = 20;
/// The code decides how many there are, and the reply waits for them.
constexpr std::size_t kMaxDescriptors = 10'000;

struct Activity {
  /// Such as "gzip (pid 71)".
  std::vector<std::string> processes;
  /// Those that are open for writing, relative to /workspace.
  std::set<std::string> files;
};

/// Its start, or nothing if the process has gone.
std::string read_start(int folder, const std::string& path) {
  const base::Fd file(::openat(folder, path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 8192> buffer;
  const ssize_t size = ::read(file.get(), buffer.data(), buffer.size());
  return {buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

std::vector<std::string> ids_in(const Cgroup& cgroup) {
  const std::string lines = read_start(cgroup.folder().get(), "cgroup.procs");
  std::vector<std::string> ids;
  for (const auto line : std::views::split(base::trim(lines), '\n')) {
    ids.emplace_back(line.begin(), line.end());
  }
  return ids;
}

void add_open_files(const std::string& id, Activity& activity, std::size_t& descriptors) {
  namespace fs = std::filesystem;
  const std::string prefix = workspace() + "/";
  std::error_code gone;
  for (fs::directory_iterator each("/proc/" + id + "/fd", gone), end;
       !gone && each != end && ++descriptors <= kMaxDescriptors; each.increment(gone)) {
    // The link's own mode says how the file was opened.
    struct stat link{};
    struct stat file{};
    if (::lstat(each->path().c_str(), &link) == 0 && (link.st_mode & S_IWUSR) != 0 &&
        ::stat(each->path().c_str(), &file) == 0 && S_ISREG(file.st_mode) && file.st_nlink > 0) {
      if (const std::string path = read_symlink(each->path(), gone); path.starts_with(prefix)) {
        activity.files.insert(base::printable(path.substr(prefix.size())));
      }
    }
  }
}

/// Python starts these for itself. They end with it, though not always in time.
bool serves_python(const std::string& id) {
  const std::string command = read_start(AT_FDCWD, "/proc/" + id + "/cmdline");
  return command.contains(".resource_tracker import main") ||
         command.contains(".forkserver import main");
}

Activity activity_in(Process& process, bool with_first) {
  Activity activity;
  std::size_t descriptors = 0;
  for (const std::string& id : ids_in(process.cgroup())) {
    if (!with_first && id == std::to_string(process.id())) {
      continue;
    }
    add_open_files(id, activity, descriptors);
    const std::string name = read_start(AT_FDCWD, "/proc/" + id + "/comm");
    if (with_first || !name.starts_with("python") || !serves_python(id)) {
      activity.processes.push_back(
          fmt::format("{} (pid {})", base::printable(base::trim(name)), id));
    }
  }
  return activity;
}

template <typename Names>
std::string listed(const Names& names) {
  std::string text;
  for (const std::string& name : names | std::views::take(kMaxListed)) {
    text += (text.empty() ? "" : ", ") + name;
  }
  return names.size() > kMaxListed ? fmt::format("{} and {} more", text, names.size() - kMaxListed)
                                   : text;
}

/// The warm interpreter lingers after it has reported its exit, and does not count.
bool has_background(Process& process) {
  const std::vector<std::string> ids = ids_in(process.cgroup());
  return ids.size() > 1 || (ids.size() == 1 && ids.front() != std::to_string(process.id()));
}

void let_background_finish(Relay& relay, Process& process) {
  // A child may be waiting for the end of a pipe that the interpreter still holds.
  if (!process.exit_code()) {
    ::kill(process.id(), SIGKILL);
  }
  const CodeClock::Time limit = CodeClock::after(kPatienceWithChildren);
  relay.wait_for_children();
  while (!process.cgroup().is_empty() && CodeClock::now() < limit) {
    std::array polled = {pollfd{.fd = process.cgroup().events().get(), .events = POLLPRI}};
    poll_until(limit, polled);
  }
}

}  // namespace

bool end_background(Relay& relay, Process& process, bool timed_out) {
  if (!timed_out && !has_background(process)) {
    relay.wait_for_children();
    relay.carry_what_is_left();
    return false;
  }
  if (!timed_out) {
    let_background_finish(relay, process);
  }
  const Activity activity = activity_in(process, timed_out);
  process.kill();
  relay.carry_what_is_left();
  if (!timed_out && !activity.processes.empty()) {
    relay.remark(fmt::format("ended with the call, while still running in the background: {}",
                             listed(activity.processes)));
  }
  if (!activity.files.empty()) {
    relay.remark("open for writing at the end, and so perhaps incomplete: " +
                 listed(activity.files));
  }
  return !activity.files.empty();
}

bool remark_on_unfinished_files(Relay& relay, Process& process) {
  const Activity activity = activity_in(process, false);
  if (!activity.files.empty()) {
    relay.remark(fmt::format("still running in the background: {}", listed(activity.processes)));
    relay.remark("open for writing, and so perhaps incomplete: " + listed(activity.files));
  }
  return !activity.files.empty();
}

}  // namespace mayfly::rootfs
