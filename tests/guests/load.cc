// The /init of a Linux guest that keeps its disk, vsock and network busy, and checks them itself.
//
// vsock port 1 echoes. Port 2 answers with a count of the rounds that each load has finished, port
// 3 powers off and port 4 reboots. Frames of one type that arrive on eth0 go back. The first fault
// is printed, and ends the guest.
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

// After <sys/socket.h>, which it relies on.
#include <linux/vm_sockets.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <thread>
#include <vector>

namespace {

std::atomic<unsigned long> disk_rounds;
std::atomic<unsigned long> memory_rounds;

void require(bool condition, const char* what) {
  if (!condition) {
    std::printf("broken: %s (%m)\n", what);
    std::fflush(stdout);
    ::sleep(1);
    ::reboot(RB_POWER_OFF);
  }
}

struct alignas(4096) Block {
  std::array<std::uint64_t, 2048> words;

  bool operator==(const Block&) const = default;
};

Block block_for(std::uint64_t serial) {
  Block block;
  for (std::uint64_t word = serial * 0x9e37'79b9'7f4a'7c15; std::uint64_t& place : block.words) {
    place = word++;
  }
  return block;
}

/// No thread may see a time before one that any thread has seen.
void check_clock() {
  static std::atomic<std::int64_t> latest;
  const std::int64_t before = latest;
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  const std::int64_t nanoseconds = now.tv_sec * 1'000'000'000 + now.tv_nsec;
  require(nanoseconds >= before, "the clock ran backwards");
  latest = nanoseconds;
}

constexpr std::uint64_t kBlocks = 64;

/// Each block is read back just before it is next written, often several snapshots later.
void load_disk() {
  const int disk = ::open("/dev/vda", O_RDWR | O_DIRECT);
  require(disk >= 0, "opening the disk");
  static Block block;
  for (std::uint64_t serial = 0;; ++serial, ++disk_rounds) {
    // The odd sector makes writes straddle the pages that layers are made of.
    const auto offset = off_t(serial % kBlocks * (sizeof(Block) + 512));
    require(::pread(disk, &block, sizeof(block), offset) == sizeof(block), "reading the disk");
    require(block == (serial < kBlocks ? Block{} : block_for(serial - kBlocks)), "the disk's data");
    block = block_for(serial);
    require(::pwrite(disk, &block, sizeof(block), offset) == sizeof(block), "writing the disk");
    check_clock();
  }
}

void load_memory() {
  std::vector<Block> blocks(kBlocks);
  for (std::uint64_t serial = 0;; ++serial, ++memory_rounds) {
    Block& block = blocks[serial % kBlocks];
    require(block == (serial < kBlocks ? Block{} : block_for(serial - kBlocks)), "memory");
    block = block_for(serial);
    check_clock();
    ::usleep(1000);
  }
}

int open_link() {
  constexpr std::uint16_t kExperimentalType = 0x88b5;
  const int link = ::socket(AF_PACKET, SOCK_RAW, htons(kExperimentalType));
  ifreq request{};
  std::strcpy(request.ifr_name, "eth0");
  request.ifr_flags = IFF_UP;
  require(::ioctl(link, SIOCSIFFLAGS, &request) == 0, "raising eth0");
  const sockaddr_ll address{.sll_family = AF_PACKET,
                            .sll_protocol = htons(kExperimentalType),
                            .sll_ifindex = int(::if_nametoindex("eth0"))};
  require(::bind(link, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0, "eth0");
  return link;
}

void echo(int socket) {
  std::array<char, 16384> buffer;
  ssize_t size = 0;
  while ((size = ::read(socket, buffer.data(), buffer.size())) > 0 &&
         ::write(socket, buffer.data(), size) == size) {
    check_clock();
  }
}

void serve(unsigned port, void (*answer)(int)) {
  const int listener = ::socket(AF_VSOCK, SOCK_STREAM, 0);
  const sockaddr_vm address{.svm_family = AF_VSOCK, .svm_port = port, .svm_cid = VMADDR_CID_ANY};
  require(::bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0 &&
              ::listen(listener, 8) == 0,
          "listening on vsock");
  std::thread([=] {
    while (true) {
      const int connection = ::accept(listener, nullptr, nullptr);
      answer(connection);
      ::close(connection);
    }
  }).detach();
}

}  // namespace

int main() {
  std::signal(SIGPIPE, SIG_IGN);
  ::mkdir("/dev", 0755);
  ::mount("dev", "/dev", "devtmpfs", 0, nullptr);
  ::dup2(::open("/dev/console", O_WRONLY), STDOUT_FILENO);

  serve(1, echo);
  serve(2,
        [](int peer) { ::dprintf(peer, "%lu %lu\n", disk_rounds.load(), memory_rounds.load()); });
  serve(3, [](int) { ::reboot(RB_POWER_OFF); });
  serve(4, [](int) { ::reboot(RB_AUTOBOOT); });
  std::thread(echo, open_link()).detach();
  // The kernel passes on what it does not know of its command line.
  if (std::getenv("no_load") == nullptr) {
    std::thread(load_disk).detach();
    std::thread(load_memory).detach();
  }
  std::printf("ready with %u cpus\n", std::thread::hardware_concurrency());
  std::fflush(stdout);
  while (true) {
    ::pause();
  }
}
