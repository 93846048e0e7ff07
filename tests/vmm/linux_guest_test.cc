// The real mayfly-vmm with mayfly's kernel, and tests/guests/load.cc as its /init. Needs root.
#include <arpa/inet.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <sstream>

#include <gmock/gmock.h>

#include "base/file.h"
#include "base/random.h"
#include "tests/support/errors.h"
#include "tests/vmm/vmm_process.h"

namespace mayfly::tests {
namespace {

using base::Fd;
using base::kKiB;
using base::kMiB;

enum Port : std::uint8_t { kEcho = 1, kProgress, kPowerOff, kReboot };

constexpr std::uint64_t kMemory = 128 * kMiB;

/// A member of a cpio archive in the "newc" format.
std::string archived(std::string_view name, std::string_view content) {
  std::string bytes = "070701";
  for (const std::size_t field : std::array<std::size_t, 13>{1, 0100755, 0, 0, 1, 0, content.size(),
                                                             0, 0, 0, 0, name.size() + 1, 0}) {
    bytes += fmt::format("{:08x}", field);
  }
  bytes += name;
  bytes.resize((bytes.size() + 4) / 4 * 4);
  bytes += content;
  bytes.resize((bytes.size() + 3) / 4 * 4);
  return bytes;
}

/// A tap in a network namespace of this test's own, and the host's end of it.
class Link {
 public:
  Link() {
    static const int kIsolated = base::check(::unshare(CLONE_NEWNET), "cannot isolate the network");
    std::ignore = kIsolated;
    tap_ = base::open_file("/dev/net/tun", O_RDWR);
    ifreq request{};
    request.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
    base::check(::ioctl(tap_.get(), TUNSETIFF, &request), "cannot make a tap");
    socket_ =
        Fd(base::check(::socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0), "cannot open a link"));
    request.ifr_flags = IFF_UP;
    base::check(::ioctl(socket_.get(), SIOCSIFFLAGS, &request), "cannot raise the tap");
    const sockaddr_ll address{.sll_family = AF_PACKET,
                              .sll_protocol = htons(0x88b5),
                              .sll_ifindex = int(::if_nametoindex(request.ifr_name))};
    base::check(::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)),
                "cannot bind to the tap");
  }

  Fd tap() const { return tap_.duplicate(); }

  /// Each frame is one letter over and over, so that one from before a restore can be checked too.
  void send(char letter, int count) const {
    for (int i = 0; i < count; ++i) {
      base::write_all(socket_.get(), frame_of(letter), "the tap");
    }
  }

  void expect_back(char letter, int count) const {
    std::array<char, 2048> buffer;
    while (count > 0) {
      await_readable(socket_);
      const std::string_view frame = base::read_some(socket_.get(), buffer, "the tap");
      ASSERT_TRUE(frame == frame_of(frame.back()));
      count -= frame.back() == letter ? 1 : 0;
    }
  }

 private:
  static std::string frame_of(char letter) {
    return std::string(6, '\xff') + "\x02mayfl\x88\xb5" + std::string(1400, letter);
  }

  Fd tap_;
  Fd socket_;
};

void boot_linux(VmmProcess& vmm, Snapshot& snapshot, const Link& link, std::uint32_t vcpus,
                std::string_view arguments, std::uint64_t memory = kMemory) {
  const char* kernel = std::getenv("MAYFLY_TEST_KERNEL");
  ASSERT_NE(kernel, nullptr) << "Run this under `emulated-run --kernel`, as scripts/test does.";
  const std::string init = base::read_file(built("load-guest"), 16 * kMiB);
  snapshot.image = file_with(std::string(2 * kMiB, '\0'));
  control::Boot boot{.vcpus = vcpus,
                     .memory_bytes = memory,
                     .kernel = base::open_file(kernel),
                     .initrd = file_with(archived("init", init) + archived("TRAILER!!!", "")),
                     .command_line = fmt::format("console=ttyS0 quiet panic=-1 {}", arguments)};
  boot.drives.push_back({.image = snapshot.image.duplicate(), .private_layer = file_with("")});
  boot.taps.push_back(link.tap());
  vmm.ask(std::move(boot));

  std::string console;
  try {
    while (!console.ends_with(" cpus\n")) {
      console += vmm.console().next() + "\n";
    }
  } catch (const base::Error& error) {
    FAIL() << console << error.what();
  }
  ASSERT_THAT(console, testing::EndsWith(fmt::format("ready with {} cpus\n", vcpus)));
}

void restore(VmmProcess& vmm, const Snapshot& snapshot, const Link& link) {
  control::Restore request = snapshot.request();
  request.taps.push_back(link.tap());
  vmm.ask(std::move(request));
}

std::string random_line() { return base::random_hex(16 * kKiB); }

void expect_echo(Lines& stream) {
  const std::string line = random_line();
  base::write_all(stream.source().get(), line + "\n", "the guest");
  EXPECT_TRUE(stream.next() == line);
}

struct Progress {
  std::uint64_t disk = 0;
  std::uint64_t memory = 0;
};

Progress progress_of(VmmProcess& vmm) {
  Progress progress;
  std::istringstream(Lines(vmm.connect(kProgress)).next()) >> progress.disk >> progress.memory;
  return progress;
}

/// Works the guest until each of its own loads has moved on, and leaves traffic in flight.
Lines keep_busy(VmmProcess& vmm, const Link& link, char letter, Progress& progress) {
  Lines stream(vmm.connect(kEcho));
  const Progress first = progress_of(vmm);
  EXPECT_GE(first.disk, progress.disk);
  do {
    link.send(letter, 8);
    expect_echo(stream);
    link.expect_back(letter, 8);
    progress = progress_of(vmm);
  } while (progress.disk < first.disk + 24 || progress.memory < first.memory + 24);
  link.send(letter, 16);
  base::write_all(stream.source().get(), random_line(), "the guest");
  return stream;
}

TEST(EmulatedHost, HasASecondTimerInCaseTheFirstOnesInterruptIsLost) {
  const auto ticks = [] { return base::read_file("/sys/kernel/irq/8/per_cpu_count", kKiB); };
  const std::string first = ticks();
  for (int tries = 0; tries < 1000 && ticks() == first; ++tries) {
    ::usleep(100'000);
  }
  EXPECT_NE(ticks(), first);
}

TEST(Linux, SurvivesTwentyRoundsOfSnapshotAndRestoreUnderLoad) {
  Snapshot snapshot;
  Progress progress;
  for (int round = 0; round <= 20 && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    const Link link;
    VmmProcess vmm;
    if (round == 0) {
      ASSERT_NO_FATAL_FAILURE(boot_linux(vmm, snapshot, link, 2, ""));
    } else {
      restore(vmm, snapshot, link);
    }
    try {
      const Lines stream = keep_busy(vmm, link, char('a' + round), progress);
      vmm.save(snapshot, round % 4 != 0);
    } catch (const base::Error& error) {
      ADD_FAILURE() << error.what();
    }
    vmm.socket() = {};
    EXPECT_EQ(vmm.console().rest(), "");
  }
}

TEST(Linux, KeepsItsConnectionsThroughASaveIsPluggedInLaterAndEndsByAcpi) {
  Snapshot snapshot;
  const Link link;
  VmmProcess parent;
  // Some of this memory lies above 4 GiB.
  ASSERT_NO_FATAL_FAILURE(boot_linux(parent, snapshot, link, 3, "no_load=1", 3200 * kMiB));
  Lines stream(parent.connect(kEcho));
  expect_echo(stream);
  parent.save(snapshot, false);
  parent.ask(control::Resume{});
  expect_echo(stream);
  const Fd power_off = parent.connect(kPowerOff);
  EXPECT_EQ(parent.await_stop(), "powered off");

  VmmProcess child;
  child.ask(snapshot.request());
  control::Request replug = control::Replug{};
  auto& taps = std::get<control::Replug>(replug).taps;
  taps.push_back(link.tap());
  child.ask(replug);
  taps.push_back(link.tap());
  EXPECT_THAT([&] { child.ask(replug); }, fails_with(base::ErrorKind::kInvalid, "is 1 in the VM"));
  link.send('a', 8);
  link.expect_back('a', 8);
  const Fd reboot = child.connect(kReboot);
  EXPECT_EQ(child.await_stop(), "rebooted");
}

/// The resident bytes of every mapping but those of guest RAM, shared pages of the program
/// included.
std::uint64_t memory_of_vmm(pid_t id) {
  std::istringstream smaps(base::read_file(fmt::format("/proc/{}/smaps", id), 16 * kMiB));
  struct Area {
    std::uint64_t start = 0;
    std::uint64_t resident = 0;
    bool is_layer = false;
  };
  std::vector<Area> areas;
  for (std::string line; std::getline(smaps, line);) {
    if (line.starts_with("Rss:")) {
      areas.back().resident = std::stoull(line.substr(4)) * kKiB;
    } else if (line.find('-') < line.find(' ')) {
      areas.push_back({std::stoull(line, nullptr, 16), 0, line.contains("memfd:test")});
    }
  }
  // The guest's first page is in use, so RAM starts where the first layer is mapped.
  const std::uint64_t ram = std::ranges::find_if(areas, &Area::is_layer)->start;
  std::uint64_t total = 0;
  for (const Area& area : areas) {
    total += area.start - ram < kMemory ? 0 : area.resident;
  }
  return total;
}

TEST(Linux, AnIdleVmCostsAtMostThreeMebibytesBeyondItsRam) {
  Snapshot snapshot;
  const Link link;
  {
    VmmProcess first;
    ASSERT_NO_FATAL_FAILURE(boot_linux(first, snapshot, link, 1, "no_load=1"));
    first.save(snapshot, false);
  }
  VmmProcess vmm;
  restore(vmm, snapshot, link);
  Lines stream(vmm.connect(kEcho));
  expect_echo(stream);
  link.send('a', 8);
  link.expect_back('a', 8);

  const std::uint64_t memory = memory_of_vmm(vmm.process().id());
  std::cout << "mayfly-vmm holds " << memory / kKiB << " KiB beyond guest RAM\n";
  EXPECT_LE(memory, 3 * kMiB);
}

}  // namespace
}  // namespace mayfly::tests
