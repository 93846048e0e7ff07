#include "agent/runtime/memory_use.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <string>
#include <thread>

#include <fmt/format.h>

#include "base/error.h"
#include "base/fd.h"

namespace mayfly::agent {
namespace {

/// A CPU faults small pages in at 1 to 2 GiB a second, and huge ones at a few times that.
constexpr std::uint64_t kGrowthPerCpuSecond = 4 * base::kGiB;

/// One of the kernel's tables of "Label:   123 kB".
class ProcTable {
 public:
  explicit ProcTable(const base::Fd& file)
      : text_(buffer_.data(),
              std::max<ssize_t>(::pread(file.get(), buffer_.data(), buffer_.size(), 0), 0)) {}
  ProcTable(const ProcTable&) = delete;

  /// Zero if there is no such line. The kernel escapes newlines in a process's name, so a label
  /// that starts with one cannot be forged.
  std::uint64_t bytes(std::string_view label) const {
    const std::size_t start = text_.find_first_of("0123456789", text_.find(label));
    std::uint64_t kibibytes = 0;
    if (start != std::string_view::npos) {
      std::from_chars(text_.begin() + start, text_.end(), kibibytes);
    }
    return kibibytes * base::kKiB;
  }

 private:
  /// A status lists the user's groups before its memory.
  std::array<char, 32 * base::kKiB> buffer_;
  std::string_view text_;
};

}  // namespace

HostMemory read_host_memory(std::uint64_t limit) {
  // It is kept open, so that an agent that is out of descriptors still knows.
  static const base::Fd kFile = base::open_file("/proc/meminfo");
  static const unsigned kCpus = std::max(1U, std::thread::hardware_concurrency());
  const ProcTable table(kFile);
  return {.total_bytes = std::min(limit, table.bytes("MemTotal:")),
          .available_bytes = table.bytes("\nMemAvailable:"),
          .anonymous_bytes = table.bytes("\nAnonPages:"),
          .growth_per_second = kCpus * kGrowthPerCpuSecond};
}

std::uint64_t memory_of_vmm(pid_t id) {
  const base::Fd file(::open(fmt::format("/proc/{}/status", id).c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno != ENOENT && errno != ESRCH) {
    base::fail_errno("cannot read the memory of mayfly-vmm");
  }
  const ProcTable status(file);
  // KVM has page tables of its own for the same memory.
  const std::uint64_t bytes = status.bytes("\nRssAnon:") + 2 * status.bytes("\nVmPTE:");
  return bytes == 0 ? 0 : bytes + kKernelBytesPerVm;
}

}  // namespace mayfly::agent
