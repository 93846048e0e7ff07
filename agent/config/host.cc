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

}  // namespace mayfly::agent
