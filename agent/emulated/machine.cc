#include "agent/emulated/machine.h"

#include <link.h>
#include <sys/auxv.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <sstream>
#include <thread>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/units.h"

namespace mayfly::agent::emulated {
namespace {

/// The file in the root that lists the mounts and holds Machine::job.
constexpr const char* kPlanFile = "plan.cbor";
constexpr const char* kDiskSize = "128G";
constexpr int kLinkDescriptor = 3;
constexpr int kMonitorDescriptor = 4;

/// In QEMU's options, a comma that is part of a value is written twice.
std::string option_value(const Path& path) {
  std::string value;
  for (const char c : path.string()) {
    value.append(c == ',' ? 2 : 1, c);
  }
  return value;
}

void copy_into(const Path& from, const Path& to) {
  create_directories(to.parent_path());
  copy_file(from, to, std::filesystem::copy_options::overwrite_existing);
}

/// Copies the running program and its libraries, and returns its path inside.
Path stage_program(const Path& root) {
  std::vector<dl_phdr_info> loaded;
  ::dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* list) {
        static_cast<decltype(loaded)*>(list)->push_back(*info);
        return 0;
      },
      &loaded);

  const Path installed = root / Path(kInstallFolder).relative_path();
  for (const dl_phdr_info& object : loaded) {
    const Path file = object.dlpi_name;
    if (object.dlpi_addr == ::getauxval(AT_BASE)) {
      copy_into(file, root / file.relative_path());
    } else if (file.has_parent_path()) {
      copy_into(file, installed / "lib" / file.filename());
    }
  }
  copy_into("/proc/self/exe", installed / "bin/init");
  return Path(kInstallFolder) / "bin/init";
}

void write_plan(const Machine& machine) {
  base::Json shares = base::Json::array();
  for (const Share& share : machine.shares) {
    shares.push_back({{"path", share.mount_point.string()}, {"writable", share.writable}});
  }
  const base::Json plan = {
      {"shares", shares}, {"disk", !machine.disk.empty()}, {"job", machine.job}};
  base::replace_file(machine.root / kPlanFile, base::to_cbor(plan));
}

void make_disk(const Path& disk) {
  const Path draft = disk.string() + ".draft";
  std::filesystem::remove(draft);
  base::open_file(draft, O_WRONLY | O_CREAT);
  base::Process format(
      {.argv = {"mke2fs", "-q", "-F", "-t", "ext4", "-T", "largefile", "-m", "0", "-J", "size=64",
                "-E", "lazy_itable_init=1,lazy_journal_init=1", draft, kDiskSize},
       .descriptors = {-1, -1, STDERR_FILENO}});
  if (format.wait() != 0) {
    base::fail(base::ErrorKind::kSystem, "mke2fs cannot make the disk {}", disk.string());
  }
  rename(draft, disk);
}

/// QEMU hands the real CPU's time stamp counter through. The kernel inside would measure its rate
/// against emulated timers, and on a busy machine can be wrong many times over.
std::uint64_t tsc_khz() {
  using Time = std::chrono::steady_clock::time_point;
  // The tightest of several readings is one that no other process came between.
  const auto read_both = [] {
    std::pair<std::uint64_t, Time> best;
    std::uint64_t tightest = UINT64_MAX;
    for (int i = 0; i < 10; ++i) {
      const std::uint64_t before = __builtin_ia32_rdtsc();
      const Time now = Time::clock::now();
      if (const std::uint64_t gap = __builtin_ia32_rdtsc() - before; gap < tightest) {
        tightest = gap;
        best = {before, now};
      }
    }
    return best;
  };
  const auto [first_count, first_time] = read_both();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  const auto [last_count, last_time] = read_both();
  return (last_count - first_count) * 1'000'000 /
         std::chrono::nanoseconds(last_time - first_time).count();
}

std::string share_option(const Path& folder, const std::string& tag, bool writable) {
  return fmt::format("local,path={},mount_tag={},security_model=none,multidevs=remap{}",
                     option_value(folder), tag, writable ? "" : ",readonly=on");
}

std::vector<std::string> qemu_arguments(const Machine& machine, const Path& program) {
  // QEMU finds translated code by its address, so random addresses would have every new VMM
  // translated afresh. An HPET would take over the clock chip's interrupt: see start_ticking().
  const std::string command_line = fmt::format(
      "console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off tsc=reliable no_timer_check "
      "hpet=disable init_on_alloc=0 cryptomgr.notests noautogroup norandmaps "
      "tsc_early_khz={} -- {} {}",
      tsc_khz(), program.string(), kFirstProcessCommand);

  std::vector<std::string> argv = {"qemu-system-x86_64", "-nodefaults", "-no-user-config",
                                   "-no-reboot"};
  const auto add = [&](const char* flag, const std::string& value) {
    argv.insert(argv.end(), {flag, value});
  };
  add("-machine", "q35,sata=off,smbus=off");
  add("-accel", "tcg");
  // With a second CPU, QEMU's nested paging races, and guests soon triple-fault or hang.
  add("-smp", "1");
  // A fifth level would lengthen every walk of the page tables, which QEMU makes in software. And
  // told that `rep movsb` is fast, programs would copy with it, which QEMU does a byte at a time.
  add("-cpu", "max,la57=off,erms=off,fsrm=off");
  add("-m", fmt::format("{}M", machine.memory_bytes / base::kMiB));
  add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny");
  add("-display", "none");
  add("-serial", "stdio");
  add("-kernel", machine.host / "vmlinuz");
  add("-initrd", machine.host / "initramfs");
  add("-append", command_line);
  add("-chardev", fmt::format("socket,id=link,fd={}", kLinkDescriptor));
  add("-chardev", fmt::format("socket,id=monitor,fd={}", kMonitorDescriptor));
  add("-mon", "chardev=monitor,mode=control");
  add("-device", "virtio-serial-pci,max_ports=2");
  add("-device", "virtserialport,chardev=link");
  add("-virtfs", share_option(machine.root, "root", false));
  for (std::size_t i = 0; const Share& share : machine.shares) {
    add("-virtfs", share_option(share.source, fmt::format("share{}", i++), share.writable));
  }
  if (!machine.disk.empty()) {
    // A write that finds no room stops the machine, and is done again: see disk_space.h.
    add("-drive", fmt::format("file={},format=raw,if=virtio,discard=unmap,werror=enospc",
                              option_value(machine.disk)));
  }
  return argv;
}

void mount_at(const std::string& source, const Path& target, const char* type,
              unsigned long flags = 0, const char* options = "") {
  create_directories(target);
  base::check(::mount(source.c_str(), target.c_str(), type, flags, options), "cannot mount {}",
              target.string());
}

void mount_all(const base::Value& plan) {
  mount_at("sysfs", "/sys", "sysfs");
  mount_at("cgroup2", "/sys/fs/cgroup", "cgroup2");
  base::write_all(base::open_file("/sys/fs/cgroup/cgroup.subtree_control", O_WRONLY).get(),
                  "+cpu +memory +pids", "the list of cgroup controllers");
  mount_at("devtmpfs", "/dev", "devtmpfs");
  mount_at("devpts", "/dev/pts", "devpts");
  mount_at("tmpfs", "/tmp", "tmpfs");
  if (plan["disk"].boolean()) {
    mount_at("/dev/vda", kDiskFolder, "ext4", MS_NOATIME, "discard,noinit_itable");
  }
  for (std::size_t i = 0; const base::Value& share : plan["shares"].items()) {
    mount_at(fmt::format("share{}", i++), share["path"].string(), "9p",
             MS_NOATIME | (share["writable"].boolean() ? 0 : MS_RDONLY),
             "trans=virtio,msize=512000,cache=loose,access=any");
  }
}

/// The console is a pipe outside, where a newline needs no carriage return.
void make_console_plain() {
  termios settings{};
  if (::tcgetattr(STDOUT_FILENO, &settings) == 0) {
    settings.c_oflag &= ~OPOST;
    ::tcsetattr(STDOUT_FILENO, TCSANOW, &settings);
  }
}

/// While guests run, QEMU now and then fails to deliver an interrupt until the next one comes. If
/// that was the timer's, none may ever come. So the clock chip ticks too, eight times a second.
/// Linux's own call for that would only use the timer.
void start_ticking() {
  constexpr std::uint64_t kIndexPort = 0x70;
  using Write = std::array<std::uint8_t, 2>;
  constexpr Write kEightHertz = {0x0a, 0x2d};
  constexpr Write kPeriodicInterruptsOn = {0x0b, 0x42};
  const base::Fd ports = base::open_file("/dev/port", O_WRONLY);
  for (const Write& write : {kEightHertz, kPeriodicInterruptsOn}) {
    base::write_at(ports, kIndexPort, std::as_bytes(std::span(write)), "the clock chip");
  }
}

/// The kernel starts us with 1024, and each running sandbox takes five. This is what systemd gives.
void allow_many_descriptors() {
  constexpr rlimit kMost{.rlim_cur = 524288, .rlim_max = 524288};
  base::check(::setrlimit(RLIMIT_NOFILE, &kMost), "cannot raise the limit on open files");
}

base::Fd open_link() {
  for (const auto& device : std::filesystem::directory_iterator("/dev")) {
    if (device.path().filename().string().starts_with("vport")) {
      return base::open_file(device.path(), O_RDWR);
    }
  }
  base::fail(base::ErrorKind::kSystem, "the emulated host has no virtio serial port");
}

}  // namespace

void stage_with_libraries(const Path& program, const Path& root) {
  const Path installed = root / Path(kInstallFolder).relative_path();
  copy_into(program, installed / "bin" / program.filename());

  // As ldd does: the loader prints a line "NAME => PATH (ADDRESS)" for each, and exits.
  base::Pipe list = base::make_pipe();
  base::Process loader({.argv = {"env", "LD_TRACE_LOADED_OBJECTS=1", program},
                        .descriptors = {-1, list.writer.get(), STDERR_FILENO}});
  list.writer = {};
  std::istringstream lines(base::read_all(list.reader.get(), base::kMiB, "a list of libraries"));
  for (std::string line; std::getline(lines, line);) {
    if (const std::size_t arrow = line.find("=> /"); arrow != std::string::npos) {
      const Path library = line.substr(0, line.rfind(" (")).substr(arrow + 3);
      copy_into(library, installed / "lib" / library.filename());
    }
  }
}

Running start(const Machine& machine, int console) {
  const Path program = stage_program(machine.root);
  write_plan(machine);
  if (!machine.disk.empty() && !exists(machine.disk)) {
    make_disk(machine.disk);
  }
  auto [ours, theirs] = base::make_socket_pair();
  auto [our_monitor, their_monitor] = base::make_socket_pair();
  return {.qemu = base::Process(
              {.argv = qemu_arguments(machine, program),
               .descriptors = {-1, console, console, theirs.get(), their_monitor.get()}}),
          .link = std::move(ours),
          .monitor = std::move(our_monitor)};
}

void run_as_first_process(const Job& job) {
  if (::getpid() != 1) {
    base::fail(base::ErrorKind::kInvalid, "this command is only for the emulated host's own use");
  }
  const Path plan_file = Path("/") / kPlanFile;
  const auto plan = base::Value::parse_cbor(base::read_file(plan_file, base::kMiB), "the plan");
  try {
    make_console_plain();
    mount_all(plan);
    start_ticking();
    allow_many_descriptors();
    job(plan["job"].string(), open_link());
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
  }
  ::tcdrain(STDOUT_FILENO);
  ::sync();
  ::umount2(kDiskFolder, MNT_DETACH);
  ::reboot(RB_POWER_OFF);
  std::abort();
}

}  // namespace mayfly::agent::emulated
