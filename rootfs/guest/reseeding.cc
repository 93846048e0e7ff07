#include "rootfs/guest/reseeding.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <ranges>
#include <thread>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
#include "rootfs/guest/boot.h"

namespace mayfly::rootfs {
namespace {

constexpr std::uint64_t kPageMagic = 0x3130796C6679616D;  // "mayfly01"

/// Node has one for each worker.
constexpr std::size_t kMaxPagesSearched = 4096;
constexpr std::size_t kMaxTableSize = 16 * base::kMiB;

/// Both are less than the agent has with us.
constexpr std::chrono::seconds kPatienceWithSignal(2);
constexpr std::chrono::seconds kPatienceWithReseeding(20);
constexpr std::chrono::milliseconds kReseedingCheckInterval(1);

/// Empty if its process or cgroup has gone.
std::string read_table(const std::string& path) {
  try {
    return base::read_file(path, kMaxTableSize);
  } catch (const base::Error&) {
    return "";
  }
}

auto lines_of(std::string_view text) {
  return text | std::views::split('\n') | std::views::transform([](auto line) {
           return std::string_view(line.begin(), line.end());
         });
}

std::uint64_t leading_number(std::string_view text, int radix) {
  std::uint64_t number = 0;
  std::from_chars(text.begin(), text.end(), number, radix);
  return number;
}

/// The rest of the line of /proc/PID/status that starts with `label`.
std::string_view field_of(std::string_view status, std::string_view label) {
  for (const std::string_view line : lines_of(status)) {
    if (line.starts_with(label)) {
      return line.substr(label.size());
    }
  }
  return "";
}

}  // namespace

std::vector<pid_t> processes_in(const base::Fd& cgroup) {
  namespace fs = std::filesystem;
  std::vector<pid_t> processes;
  std::vector<fs::path> folders = {fmt::format("/proc/self/fd/{}", cgroup.get())};
  while (!folders.empty()) {
    const fs::path folder = std::move(folders.back());
    folders.pop_back();
    const std::string members = read_table(folder / "cgroup.procs");
    for (const std::string_view line : lines_of(members)) {
      if (const auto process = static_cast<pid_t>(leading_number(line, 10)); process > 0) {
        processes.push_back(process);
      }
    }
    std::error_code gone;
    for (fs::directory_iterator entry(folder, gone), end; entry != end; entry.increment(gone)) {
      if (entry->is_directory(gone)) {
        folders.push_back(entry->path());
      }
    }
  }
  return processes;
}

Reseeding::Reseeding(pid_t process)
    : process_(process),
      memory_(::open(fmt::format("/proc/{}/mem", process).c_str(), O_RDWR | O_CLOEXEC)) {
  find_pages();
  announce();
}

bool Reseeding::wait() const {
  for (const std::uint64_t address : pages_) {
    for (Page page = read(address); page.signal != 0 && page.done != page.forks;
         page = read(address)) {
      const auto patience = page.begun == page.forks ? kPatienceWithReseeding : kPatienceWithSignal;
      if (std::chrono::steady_clock::now() >= announced_at_ + patience) {
        return false;
      }
      std::this_thread::sleep_for(kReseedingCheckInterval);
    }
  }
  return true;
}

bool Reseeding::has_drawn() const {
  return std::ranges::any_of(pages_, [this](auto page) { return read(page).has_drawn != 0; });
}

Reseeding::Page Reseeding::read(std::uint64_t address) const {
  // process_vm_readv refuses a page that is mapped only for writing.
  Page page{};
  const bool is_whole =
      ::pread(memory_.get(), &page, sizeof(page), static_cast<off_t>(address)) == sizeof(page);
  return is_whole && page.magic == kPageMagic ? page : Page{};
}

void Reseeding::find_pages() {
  std::size_t searched = 0;
  const std::string maps = read_table(fmt::format("/proc/{}/maps", process_));
  for (const std::string_view line : lines_of(maps)) {
    has_other_node_addon_ |= line.ends_with(".node") && !line.contains(kReseedersFolder);
    if (!line.contains(" -w-p ")) {
      continue;
    }
    const std::uint64_t end = leading_number(line.substr(line.find('-') + 1), 16);
    for (std::uint64_t address = leading_number(line, 16);
         address < end && searched++ < kMaxPagesSearched; address += base::kPageSize) {
      if (read(address).magic == kPageMagic) {
        pages_.push_back(address);
      }
    }
  }
}

void Reseeding::announce() {
  const std::string status = read_table(fmt::format("/proc/{}/status", process_));
  name_ = field_of(status, "Name:\t");
  threads_ = leading_number(field_of(status, "Threads:\t"), 10);
  const std::uint64_t caught = leading_number(field_of(status, "SigCgt:\t"), 16);
  announced_at_ = std::chrono::steady_clock::now();
  for (const std::uint64_t address : pages_) {
    const Page page = read(address);
    const std::uint32_t forks = page.forks + 1;
    const auto at = static_cast<off_t>(address + offsetof(Page, forks));
    // A Python that is exiting has no handler, and most signals would then kill it.
    const bool is_caught = page.signal - 1 < 64 && (caught >> (page.signal - 1) & 1) != 0;
    if (::pwrite(memory_.get(), &forks, sizeof(forks), at) > 0 && is_caught) {
      ::tgkill(process_, process_, static_cast<int>(page.signal));
    }
  }
}

}  // namespace mayfly::rootfs
