#include "rootfs/guest/cgroup.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <tuple>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
#include "rootfs/guest/code_clock.h"

namespace mayfly::rootfs {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

/// For the kernel, and for mayfly-guest with a frame of the largest size on its way through.
constexpr std::uint64_t kReservedMemory = 48 * base::kMiB;

/// A command meets its own limit this much sooner than the tree's, so that the kernel picks its
/// victim there, and not among the neighbours.
constexpr std::uint64_t kMemoryMargin = 16 * base::kMiB;

constexpr auto kPatienceWithFreezing = 10s;
constexpr auto kPatienceWithDying = 2s;

/// The number after `label` in one of the kernel's tables, or zero.
std::uint64_t number_after(std::string_view label, const base::Fd& table) {
  std::array<char, 256> buffer;
  const ssize_t size = ::pread(table.get(), buffer.data(), buffer.size(), 0);
  const std::string_view text(buffer.data(), std::max<ssize_t>(size, 0));
  const std::size_t start = text.find_first_of("0123456789", text.find(label));
  std::uint64_t number = 0;
  if (start != std::string_view::npos) {
    std::from_chars(text.begin() + start, text.end(), number);
  }
  return number;
}

bool has_risen(std::string_view label, const base::Fd& table, std::uint64_t& seen) {
  const std::uint64_t before = std::exchange(seen, number_after(label, table));
  return seen > before;
}

bool wait_for(std::string_view label, std::uint64_t value, const base::Fd& events,
              steady_clock::duration patience) {
  const auto deadline = steady_clock::now() + patience;
  while (number_after(label, events) != value) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - steady_clock::now());
    if (left <= 0ms) {
      return false;
    }
    pollfd changed{.fd = events.get(), .events = POLLPRI};
    ::poll(&changed, 1, static_cast<int>(left.count()));
  }
  return true;
}

base::Fd open_in(const base::Fd& folder, const char* name, int flags = O_RDONLY) {
  return base::Fd(base::check(::openat(folder.get(), name, flags | O_CLOEXEC),
                              "cannot open a cgroup's {}", name));
}

void set(const base::Fd& folder, const char* name, std::string_view value) {
  base::write_all(open_in(folder, name, O_WRONLY).get(), value, name);
}

base::Fd make_in(const base::Fd& parent, const std::string& name) {
  base::check(::mkdirat(parent.get(), name.c_str(), 0755), "cannot make the cgroup {}", name);
  return open_in(parent, name.c_str());
}

}  // namespace

CgroupTree::CgroupTree()
    : folder_(make_in(base::open_file("/sys/fs/cgroup"), "code")),
      memory_table_(base::open_file("/proc/meminfo")),
      process_events_(open_in(folder_, "pids.events.local")),
      reserved_memory_(std::min(kReservedMemory, available_memory() / 4)),
      memory_limit_(available_memory() - reserved_memory_) {
  set(folder_, "cgroup.subtree_control", "+cpu +memory +pids");
  set(folder_, "memory.max", std::to_string(memory_limit_));
  set(folder_, "pids.max", std::to_string(kMaxTasksInAll));
}

std::unique_ptr<Cgroup> CgroupTree::add() {
  if (const std::scoped_lock lock(mutex_); spare_) {
    return std::move(spare_);
  }
  return std::make_unique<Cgroup>(*this);
}

void CgroupTree::keep_spare() {
  auto spare = std::make_unique<Cgroup>(*this);
  const std::scoped_lock lock(mutex_);
  spare_ = std::move(spare);
}

void CgroupTree::freeze() {
  const base::Fd events = open_in(folder_, "cgroup.events");
  {
    const std::scoped_lock lock(mutex_);
    set(folder_, "cgroup.freeze", "1");
    frozen_ = true;
    CodeClock::stop();
  }
  if (!wait_for("frozen ", 1, events, kPatienceWithFreezing)) {
    thaw();
    base::fail(base::ErrorKind::kConflict,
               "a process in the sandbox is busy in the kernel, and did not stop within {} seconds",
               kPatienceWithFreezing.count());
  }
}

void CgroupTree::thaw() {
  if (const std::scoped_lock lock(mutex_); frozen_) {
    set(folder_, "cgroup.freeze", "0");
    frozen_ = false;
    CodeClock::resume();
  }
}

std::uint64_t CgroupTree::available_memory() const {
  return number_after("MemAvailable:", memory_table_) * base::kKiB;
}

Cgroup::Cgroup(CgroupTree& tree)
    : tree_(tree),
      name_(std::to_string(++tree.added_)),
      folder_(make_in(tree.folder_, name_)),
      events_(open_in(folder_, "cgroup.events")),
      memory_events_(open_in(folder_, "memory.events")),
      process_events_(open_in(folder_, "pids.events")),
      tree_refusals_seen_(number_after("max ", tree.process_events_)) {
  // What starts while memory is short may well outlast the shortage.
  const std::uint64_t least = tree.memory_limit_ / 4;
  const std::uint64_t kept = tree.reserved_memory_ + kMemoryMargin;
  memory_limit_ = std::max(tree.available_memory(), least + kept) - kept;
  set(folder_, "memory.max", std::to_string(memory_limit_));
  set(folder_, "pids.max", std::to_string(kMaxTasks));
}

Cgroup::~Cgroup() { ::unlinkat(tree_.folder_.get(), name_.c_str(), AT_REMOVEDIR); }

// This fails only if code, which is root, has removed the cgroup.
void Cgroup::kill() const {
  const base::Fd file(::openat(folder_.get(), "cgroup.kill", O_WRONLY | O_CLOEXEC));
  std::ignore = ::write(file.get(), "1", 1);
}

void Cgroup::wait_until_empty() const { wait_for("populated ", 0, events_, kPatienceWithDying); }

bool Cgroup::is_empty() const { return number_after("populated ", events_) == 0; }

bool Cgroup::met_process_limit() const { return number_after("max ", process_events_) > 0; }

std::vector<std::string> Cgroup::limits_met() {
  std::vector<std::string> limits;
  if (has_risen("oom_kill ", memory_events_, kills_seen_)) {
    limits.push_back(fmt::format("out of memory: a process was killed at the limit of {} MiB",
                                 memory_limit_ / base::kMiB));
  }
  if (has_risen("max ", process_events_, refusals_seen_)) {
    limits.push_back(
        fmt::format("too many processes: the limit is {}, threads included", kMaxTasks));
  }
  if (has_risen("max ", tree_.process_events_, tree_refusals_seen_)) {
    limits.push_back(fmt::format("too many processes: the sandbox's limit is {}, threads included",
                                 kMaxTasksInAll));
  }
  return limits;
}

}  // namespace mayfly::rootfs
