#include "rootfs/guest/cgroup.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"

namespace mayfly::rootfs {
namespace {

constexpr int kMaxTasks = 1024;

/// For the kernel, and for mayfly-guest with a frame of the largest size on its way through.
constexpr std::uint64_t kReservedMemory = 64 * base::kMiB;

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

std::uint64_t memory_for_code() {
  const std::uint64_t available =
      number_after("MemAvailable:", base::open_file("/proc/meminfo")) * base::kKiB;
  return available - std::min(kReservedMemory, available / 4);
}

std::string make_folder() {
  static std::uint64_t made = 0;
  std::string path = fmt::format("/sys/fs/cgroup/code-{}", ++made);
  base::check(::mkdir(path.c_str(), 0755), "cannot make the cgroup {}", path);
  return path;
}

}  // namespace

Cgroup::Cgroup()
    : path_(make_folder()),
      memory_limit_(memory_for_code()),
      folder_(base::open_file(path_)),
      memory_events_(base::open_file(path_ + "/memory.events")),
      process_events_(base::open_file(path_ + "/pids.events")) {
  set("memory.max", std::to_string(memory_limit_));
  set("pids.max", std::to_string(kMaxTasks));
}

// This fails while a process lives on in the background, which then keeps its limits.
Cgroup::~Cgroup() { ::rmdir(path_.c_str()); }

void Cgroup::kill() const { set("cgroup.kill", "1"); }

std::vector<std::string> Cgroup::limits_met() const {
  std::vector<std::string> limits;
  if (number_after("oom_kill ", memory_events_) > 0) {
    limits.push_back(fmt::format("out of memory: a process was killed at the limit of {} MiB",
                                 memory_limit_ / base::kMiB));
  }
  if (number_after("max ", process_events_) > 0) {
    limits.push_back(
        fmt::format("too many processes: the limit is {}, threads included", kMaxTasks));
  }
  return limits;
}

void Cgroup::set(const char* file, std::string_view value) const {
  const std::string path = fmt::format("{}/{}", path_, file);
  base::write_all(base::open_file(path, O_WRONLY).get(), value, path);
}

}  // namespace mayfly::rootfs
