#include "agent/config/host.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/fd.h"

namespace mayfly::agent {
namespace {

/// The first CPU's line of that name in /proc/cpuinfo.
std::string cpu_info(std::string_view name) {
  std::ifstream file("/proc/cpuinfo");
  std::string line;
  while (std::getline(file, line) && !line.starts_with(name)) {
  }
  return line + " ";
}

bool is_forbidden(KvmProbe probe) {
  return probe.cpu_has_virtualisation && (probe.open_error == EACCES || probe.open_error == EPERM);
}

}  // namespace

KvmProbe probe_kvm() {
  // Without either flag /dev/kvm may still open, but it then emulates a kernel far too slowly.
  const std::string flags = cpu_info("flags");
  if (!flags.contains(" vmx ") && !flags.contains(" svm ")) {
    return {};
  }
  const base::Fd device(::open("/dev/kvm", O_RDWR | O_CLOEXEC));
  return {.cpu_has_virtualisation = true, .open_error = device ? 0 : errno};
}

std::optional<std::string> kvm_obstacle(KvmProbe probe) {
  if (!probe.cpu_has_virtualisation) {
    return "this CPU offers no hardware virtualisation";
  }
  if (probe.open_error == 0) {
    return std::nullopt;
  }
  return fmt::format("cannot open /dev/kvm: {}. {}", base::describe_errno(probe.open_error),
                     is_forbidden(probe) ? "Add yourself to the \"kvm\" group and log in again, or "
                                           "give the container that device"
                                         : "Load the kvm_intel or kvm_amd module");
}

Accel choose_accel(Accel wanted, KvmProbe probe) {
  if (wanted == Accel::kEmulated) {
    return wanted;
  }
  const auto obstacle = kvm_obstacle(probe);
  if (obstacle && (wanted == Accel::kKvm || is_forbidden(probe))) {
    base::fail(base::ErrorKind::kSystem,
               "{}. To do without KVM, pass --accel emulated to mayfly serve, or put accel = "
               "\"emulated\" in the config file",
               *obstacle);
  }
  return obstacle ? Accel::kEmulated : Accel::kKvm;
}

std::uint64_t host_memory_bytes() {
  return static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * base::kPageSize;
}

std::string cpu_identity() { return cpu_info("model name") + cpu_info("flags") + cpu_info("bugs"); }

std::uint64_t raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);

  // Whenever the table of a process with threads doubles, the kernel waits for an RCU grace
  // period. It never shrinks, so using a high number once spares the loop those waits.
  constexpr rlim_t kRoom = 65536;
  const auto highest = static_cast<int>(std::min(limit.rlim_cur, kRoom) - 1);
  const base::Fd high(::fcntl(base::make_event().get(), F_DUPFD_CLOEXEC, highest));
  return limit.rlim_cur;
}

}  // namespace mayfly::agent
