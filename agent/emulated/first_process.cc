#include "agent/emulated/first_process.h"

#include <sys/mount.h>
#include <sys/reboot.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "agent/emulated/machine.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/units.h"

namespace mayfly::agent::emulated {
namespace {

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

base::Fd open_link() {
  for (const auto& device : std::filesystem::directory_iterator("/dev")) {
    if (device.path().filename().string().starts_with("vport")) {
      return base::open_file(device.path(), O_RDWR);
    }
  }
  base::fail(base::ErrorKind::kSystem, "the emulated host has no virtio serial port");
}

}  // namespace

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
