#include "agent/config/host.h"

#include <unistd.h>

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

}  // namespace

std::optional<std::string> kvm_obstacle() {
  // Without either flag /dev/kvm may still open, but it then emulates a kernel far too slowly.
  const std::string flags = cpu_info("flags");
  if (!flags.contains(" vmx ") && !flags.contains(" svm ")) {
    return "this CPU offers no hardware virtualisation";
  }
  if (base::Fd(::open("/dev/kvm", O_RDWR | O_CLOEXEC))) {
    return std::nullopt;
  }
  const int code = errno;
  return fmt::format("cannot open /dev/kvm: {}. {}", base::describe_errno(code),
                     code == EACCES ? "Add yourself to the \"kvm\" group"
                                    : "Load the kvm_intel or kvm_amd module");
}

Accel choose_accel(Accel wanted) {
  if (wanted == Accel::kEmulated) {
    return wanted;
  }
  const auto obstacle = kvm_obstacle();
  if (obstacle && wanted == Accel::kKvm) {
    base::fail(base::ErrorKind::kSystem, "{}. To do without KVM, pass --accel emulated", *obstacle);
  }
  return obstacle ? Accel::kEmulated : Accel::kKvm;
}

std::uint64_t host_memory_bytes() {
  return static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * base::kPageSize;
}

std::string cpu_identity() { return cpu_info("model name") + cpu_info("flags") + cpu_info("bugs"); }

}  // namespace mayfly::agent
