#include "api/cli/host_settings.h"

#include <linux/io_uring.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iterator>
#include <optional>
#include <set>
#include <sstream>

#include <fmt/format.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"

namespace mayfly::api::cli {
namespace {

using agent::Path;
using Found = std::optional<HostSetting>;
using KernelVersion = std::pair<std::uint64_t, std::uint64_t>;

// What one running sandbox takes, rounded up.
constexpr std::uint64_t kIdleSandboxBytes = 8 * base::kMiB;
constexpr std::uint64_t kAgentDescriptorsEach = 8;
constexpr std::uint64_t kOpenFilesEach = 48;
constexpr std::uint64_t kThreadsEach = 6;
constexpr std::uint64_t kRingBytesEach = 16 * base::kKiB;
/// No limit is called low for stopping short of more sandboxes than this.
constexpr std::uint64_t kManySandboxes = 10'000;

std::vector<std::string> words_in(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

/// Nothing for a word such as "unlimited" or "max".
std::optional<std::uint64_t> number_at_start(std::string_view text) {
  std::uint64_t number = 0;
  const bool is_number = std::from_chars(text.begin(), text.end(), number).ec == std::errc();
  return is_number ? std::optional(number) : std::nullopt;
}

struct MountEntry {
  std::string id;
  /// MAJOR:MINOR
  std::string device;
  Path folder;
  std::string type;
  std::string options;
};

/// The kernel writes a space in a path as \040, and so on.
std::string without_octal_escapes(std::string text) {
  for (std::size_t at = 0; (at = text.find('\\', at)) != text.npos && at + 4 <= text.size(); ++at) {
    unsigned code = 0;
    std::from_chars(text.data() + at + 1, text.data() + at + 4, code, 8);
    text.replace(at, 4, 1, static_cast<char>(code));
  }
  return text;
}

/// Reads the files of a host. One that is missing or hidden reads as empty.
struct HostFiles : HostToCheck {
  std::string line_of(const Path& file, std::string_view start = "") const {
    std::ifstream lines(root / file);
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with(start)) {
        return std::string(base::trim(std::string_view(line).substr(start.size())));
      }
    }
    return "";
  }

  std::string parameter(const char* module, const char* name) const {
    return line_of(Path("sys/module") / module / "parameters" / name);
  }
  std::string release() const { return line_of("proc/sys/kernel/osrelease"); }
  KernelVersion version() const {
    const std::string text = release();
    return {number_at_start(text).value_or(0),
            number_at_start(text.substr(text.find('.') + 1)).value_or(0)};
  }
  bool is_virtual() const {
    return (line_of("proc/cpuinfo", "flags") + " ").contains(" hypervisor ");
  }
  bool is_root() const {
    return number_at_start(line_of(Path("proc") / process / "status", "Uid:")) == 0U;
  }

  /// `column` is 0 for the soft limit, and 1 for the hard one.
  std::optional<std::uint64_t> limit(std::string_view name, std::size_t column) const {
    const auto words = words_in(line_of(Path("proc") / process / "limits", name));
    return column < words.size() ? number_at_start(words[column]) : std::nullopt;
  }

  std::vector<MountEntry> mounts() const {
    std::vector<MountEntry> found;
    std::ifstream lines(root / "proc/self/mountinfo");
    for (std::string line; std::getline(lines, line);) {
      const auto words = words_in(line);
      const auto dash = std::ranges::find(words, "-");
      if (dash - words.begin() > 4 && words.end() - dash > 2) {
        found.push_back(
            {words[0], words[2], without_octal_escapes(words[4]), dash[1], words.back()});
      }
    }
    return found;
  }

  /// Of those that hold `path`, the deepest, and of those the last, which covers the others.
  std::optional<MountEntry> mount_of(const Path& path) const {
    std::optional<MountEntry> best;
    for (const MountEntry& mount : mounts()) {
      const bool holds = std::ranges::mismatch(mount.folder, path).in1 == mount.folder.end();
      if (holds && (!best || mount.folder.native().size() >= best->folder.native().size())) {
        best = mount;
      }
    }
    return best;
  }
};

Found kernel_release(const HostFiles& host) {
  const std::string release = host.release();
  if (release.empty()) {
    return std::nullopt;
  }
  if (host.version() >= KernelVersion(6, 11)) {
    return HostSetting{"host kernel", release + ", which maps a VM's pages before it starts"};
  }
  return HostSetting{
      "host kernel",
      release + " lacks KVM_PRE_FAULT_MEMORY, so a new VM exits for each page that it touches",
      "Install Linux 6.12 or later, as Debian's backports and Ubuntu's HWE kernels have"};
}

Found nested_paging(const HostFiles& host) {
  for (const auto& [module, name] : {std::pair("kvm_intel", "ept"), {"kvm_amd", "npt"}}) {
    const std::string value = host.parameter(module, name);
    if (value == "N" || value == "0") {
      return HostSetting{
          "nested paging",
          fmt::format("{}.{} is off, so KVM keeps guests' page tables in software", module, name),
          fmt::format("Remove {}=0 from /etc/modprobe.d and the kernel's command line. If it is in "
                      "neither, the CPU or the hypervisor above does not offer it",
                      name)};
    }
    if (!value.empty() && host.parameter("kvm", "tdp_mmu") == "N") {
      return HostSetting{"nested paging",
                         "kvm.tdp_mmu is off, so each VM needs 2 MiB of tables for each GiB of RAM",
                         "Boot with kvm.tdp_mmu=1"};
    }
    if (!value.empty()) {
      return HostSetting{"nested paging", fmt::format("{}.{} is on", module, name)};
    }
  }
  return std::nullopt;
}

/// Unless it is "never", KVM starts a thread for each VM, even with the mitigation off.
Found huge_page_mitigation(const HostFiles& host) {
  const std::string value = host.parameter("kvm", "nx_huge_pages");
  if (value.empty()) {
    return std::nullopt;
  }
  if (value == "never") {
    return HostSetting{"nx_huge_pages", "never, so KVM starts no thread of its own for a VM"};
  }
  if (host.line_of("sys/devices/system/cpu/vulnerabilities/itlb_multihit") != "Not affected") {
    return HostSetting{"nx_huge_pages", value + ". This CPU may need it against iTLB multihit"};
  }
  return HostSetting{
      "nx_huge_pages",
      "KVM starts and stops a thread for each VM, against a fault that this CPU does not have",
      "While no VM runs: echo never > /sys/module/kvm/parameters/nx_huge_pages. If that works, "
      "keep it with `options kvm nx_huge_pages=never` in /etc/modprobe.d"};
}

/// Older kernels make that thread outside the VMM, and move it into the VMM's cgroups. The change
/// went into stable releases too, so a function's name tells more than the version.
bool moves_kvm_thread(const HostFiles& host) {
  std::ifstream symbols(host.root / "proc/kallsyms");
  bool has_any = false;
  for (std::string line; std::getline(symbols, line); has_any = true) {
    if (line.contains(" kvm_vm_create_worker_thread")) {
      return true;
    }
  }
  return !has_any && host.version() < KernelVersion(6, 12);
}

Found cgroup_moves(const HostFiles& host) {
  const std::string mitigation = host.parameter("kvm", "nx_huge_pages");
  // Before 6.0 there was no such option, and moves were always favoured.
  if (mitigation.empty() || host.version() < KernelVersion(6, 0)) {
    return std::nullopt;
  }
  if (std::ranges::any_of(host.mounts(), [](const MountEntry& mount) {
        return mount.type.starts_with("cgroup") && mount.options.contains("favordynmods");
      })) {
    return HostSetting{"favordynmods", "on"};
  }
  if (mitigation == "never" || !moves_kvm_thread(host)) {
    return HostSetting{"favordynmods", "off, and not needed: KVM moves no thread between cgroups"};
  }
  return HostSetting{"favordynmods",
                     "off, so making a VM waits milliseconds for a lock that every fork needs too",
                     "mount -o remount,favordynmods /sys/fs/cgroup, at every boot"};
}

/// Linux 6.12 lets the VMM turn the cause off, and before 6.11 nothing is mapped ahead.
Found amd_interrupt_controller(const HostFiles& host) {
  const std::string value = host.parameter("kvm_amd", "avic");
  if (value.empty()) {
    return std::nullopt;
  }
  if (value == "N" || value == "0") {
    return HostSetting{"avic", "off"};
  }
  if (host.version() != KernelVersion(6, 11)) {
    return HostSetting{"avic", "on, which undoes nothing with this kernel"};
  }
  return HostSetting{"avic", "on, so this kernel drops the pages that were mapped for a new VM",
                     "Install Linux 6.12 or later, or boot with kvm_amd.avic=0"};
}

Found nesting(const HostFiles& host) {
  if (!host.is_virtual()) {
    return HostSetting{"bare metal", "no hypervisor is above this host"};
  }
  return HostSetting{
      "bare metal",
      "this host is itself a VM, so guests' exits and page faults pass through two hypervisors",
      "Run mayfly on a physical machine, or on a cloud's metal instance"};
}

Found cpu_governor(const HostFiles& host) {
  const Path folder = "sys/devices/system/cpu/cpufreq";
  std::set<std::string> governors;
  std::error_code missing;
  for (const Path& each : std::filesystem::directory_iterator(host.root / folder, missing)) {
    governors.insert(host.line_of(folder / each.filename() / "scaling_governor"));
  }
  governors.erase("");
  if (governors.empty()) {
    return std::nullopt;
  }
  if (governors.erase("performance"); governors.empty()) {
    return HostSetting{"cpu governor", "performance", "", true};
  }
  return HostSetting{"cpu governor",
                     fmt::format("{}, so a short call may end before its core is at full speed",
                                 fmt::join(governors, " and ")),
                     "cpupower frequency-set -g performance, which uses more power", true};
}

/// KVM gives guests a stable clock, which they read with no system call, only over these two.
Found clock_source(const HostFiles& host) {
  const Path folder = "sys/devices/system/clocksource/clocksource0";
  const std::string current = host.line_of(folder / "current_clocksource");
  if (current.empty()) {
    return std::nullopt;
  }
  if (current == "tsc" || current == "hyperv_clocksource_tsc_page") {
    return HostSetting{"clock source", current};
  }
  const bool has_tsc =
      std::ranges::count(words_in(host.line_of(folder / "available_clocksource")), "tsc") > 0;
  return HostSetting{
      "clock source",
      current + ", so KVM has no stable clock for guests, and reading the time is slower",
      has_tsc
          ? "Boot with clocksource=tsc"
          : "The kernel distrusts the TSC. `dmesg | grep -i tsc` says why; new firmware may help"};
}

/// The VMM asks for them, or refuses them, for each VM, so "always" and "madvise" are the same.
Found huge_pages(const HostFiles& host) {
  const std::string choices = host.line_of("sys/kernel/mm/transparent_hugepage/enabled");
  if (choices.empty()) {
    return std::nullopt;
  }
  if (!choices.contains("[never]")) {
    return HostSetting{"huge pages", "calls can have them"};
  }
  return HostSetting{"huge pages", "never, so a call that fills much memory exits for every 4 KiB",
                     "echo madvise > /sys/kernel/mm/transparent_hugepage/enabled"};
}

Found ring_setting(const HostFiles& host) {
  const std::string value = host.line_of("proc/sys/kernel/io_uring_disabled");
  if (value.empty()) {
    return std::nullopt;
  }
  if (value == "0") {
    return HostSetting{"io_uring_disabled", "0"};
  }
  return HostSetting{
      "io_uring_disabled", value + ", so a VM's disk serves one request at a time",
      "sysctl kernel.io_uring_disabled=0, unless the host is hardened so on purpose"};
}

/// A virtual disk often calls itself rotating, whatever is behind it.
bool is_rotating(const HostFiles& host, const MountEntry& mount) {
  const Path device = Path("sys/dev/block") / mount.device;
  // A partition's folder is inside its disk's.
  return !host.is_virtual() && (host.line_of(device / "queue/rotational") == "1" ||
                                host.line_of(device / "../queue/rotational") == "1");
}

Found state_storage(const HostFiles& host) {
  static const std::set<std::string> kRemote = {"nfs",  "nfs4",   "cifs", "smb3",     "9p",
                                                "ceph", "lustre", "afs",  "virtiofs", "vboxsf"};
  const auto mount = host.mount_of(host.state_folder);
  if (!mount) {
    return std::nullopt;
  }
  const char* cost = nullptr;
  if (kRemote.contains(mount->type) || mount->type.starts_with("fuse")) {
    cost = ", so guests' page faults and writes wait for another machine or program";
  } else if (mount->type == "tmpfs" || mount->type == "ramfs") {
    cost = ", so paused sandboxes and guests' files take RAM, and a reboot loses them";
  } else if (is_rotating(host, *mount)) {
    cost = " on a rotating disk, so every create, pause and resume waits for seeks";
  }
  return HostSetting{"state storage", mount->type + (cost != nullptr ? cost : ""),
                     cost != nullptr ? "Set state-dir to a folder on a local SSD" : "", true};
}

/// A hard link cannot cross from one mount to another, even within a file system.
Found cache_links(const HostFiles& host) {
  const auto state = host.mount_of(host.state_folder);
  const auto cache = host.mount_of(host.cache_folder);
  if (!state || !cache) {
    return std::nullopt;
  }
  if (state->id == cache->id) {
    return HostSetting{"template links", "the state folder and the cache share a mount", "", true};
  }
  return HostSetting{"template links",
                     "the state folder and the cache are on different mounts, so each template is "
                     "copied, and is in RAM twice",
                     "Set XDG_CACHE_HOME or state-dir so that one mount holds both", true};
}

/// A limit, and how much of it each sandbox takes.
struct SandboxCap {
  std::string name;
  std::optional<std::uint64_t> value;
  std::uint64_t each = 1;
  /// The value that is enough follows this.
  std::string remedy;
};

/// The lowest of the process's cgroup and those above it.
std::optional<std::uint64_t> tasks_allowed(const HostFiles& host) {
  std::optional<std::uint64_t> lowest;
  Path cgroup = "sys/fs/cgroup";
  for (const Path& part :
       "." / Path(host.line_of(Path("proc") / host.process / "cgroup", "0::/"))) {
    cgroup /= part;
    if (const auto most = number_at_start(host.line_of(cgroup / "pids.max"))) {
      lowest = std::min(*most, lowest.value_or(*most));
    }
  }
  return lowest;
}

std::vector<SandboxCap> caps_of(const HostFiles& host) {
  std::vector<SandboxCap> caps;
  const auto add_sysctl = [&](const std::string& name, std::uint64_t each) {
    std::string file = name;
    std::ranges::replace(file, '.', '/');
    caps.push_back({name.substr(name.find('.') + 1),
                    number_at_start(host.line_of("proc/sys/" + file)), each,
                    "sysctl " + name + "="});
  };
  // The agent raises its soft limit to the hard one.
  caps.push_back({"descriptors", host.limit("Max open files", 1), kAgentDescriptorsEach,
                  "Raise `ulimit -Hn`, or set the service's LimitNOFILE="});
  add_sysctl("fs.file-max", kOpenFilesEach);
  add_sysctl("kernel.pid_max", kThreadsEach);
  add_sysctl("kernel.threads-max", kThreadsEach);
  // A sandbox has one network namespace for its jail, and one for its tap.
  add_sysctl("user.max_net_namespaces", 2);
  add_sysctl("user.max_user_namespaces", host.is_root() ? 1 : 2);
  for (const char* kind : {"mnt", "pid", "ipc", "uts"}) {
    add_sysctl(fmt::format("user.max_{}_namespaces", kind), 1);
  }
  // Root's VMMs each have a uid of their own, and cgroups outside the agent's.
  if (!host.is_root()) {
    caps.push_back({"processes", host.limit("Max processes", 0), kThreadsEach,
                    "Raise `ulimit -u`, or set the service's LimitNPROC="});
    caps.push_back({"pids.max", tasks_allowed(host), kThreadsEach,
                    "Give the agent's service, slice or container TasksMax="});
  }
  return caps;
}

void add_caps(const HostFiles& host, std::vector<HostSetting>& settings) {
  const std::uint64_t wanted = std::min(host.memory_bytes / kIdleSandboxBytes, kManySandboxes);
  const std::size_t before = settings.size();
  for (const auto& [name, value, each, remedy] : caps_of(host)) {
    if (value && *value / each < wanted) {
      // Twice the need leaves room for whatever else the host runs.
      settings.push_back({name,
                          fmt::format("{} is enough for about {} sandboxes, and memory for {}",
                                      *value, *value / each, wanted),
                          remedy + std::to_string(2 * wanted * each)});
    }
  }
  const auto locked = host.limit("Max locked memory", 0);
  if (host.rings_are_locked && !host.is_root() && locked && *locked / kRingBytesEach < wanted) {
    settings.push_back(
        {"locked memory",
         fmt::format(
             "{} KiB is enough for {} VMs with io_uring, and further ones have slower disks",
             *locked / base::kKiB, *locked / kRingBytesEach),
         fmt::format("Raise `ulimit -l`, or set the service's LimitMEMLOCK={}K",
                     2 * wanted * kRingBytesEach / base::kKiB)});
  }
  if (settings.size() == before) {
    settings.push_back({"host limits", fmt::format("none is in the way of {} sandboxes", wanted)});
  }
}

}  // namespace

bool rings_count_as_locked() {
  rlimit usual{};
  ::getrlimit(RLIMIT_MEMLOCK, &usual);
  const rlimit none{.rlim_cur = 0, .rlim_max = usual.rlim_max};
  ::setrlimit(RLIMIT_MEMLOCK, &none);
  io_uring_params parameters{};
  const base::Fd ring(static_cast<int>(::syscall(SYS_io_uring_setup, 1, &parameters)));
  const bool is_refused = !ring && errno == ENOMEM;
  ::setrlimit(RLIMIT_MEMLOCK, &usual);
  return is_refused;
}

std::vector<HostSetting> check_host_settings(const HostToCheck& host) {
  const HostFiles files{host};
  std::vector<HostSetting> settings;
  for (const auto check : {kernel_release, nesting, nested_paging, huge_page_mitigation,
                           cgroup_moves, amd_interrupt_controller, cpu_governor, clock_source,
                           huge_pages, ring_setting, state_storage, cache_links}) {
    if (Found setting = check(files)) {
      settings.push_back(*std::move(setting));
    }
  }
  add_caps(files, settings);
  return settings;
}

}  // namespace mayfly::api::cli
