// Stands in for a VMM that a guest has taken over: enters one layer of the real confinement, tries
// one thing, and prints "done" or why it could not.
//
//   jail-probe none|jail|jail:FOLDER|FILTER ATTEMPT [ARGUMENT]
#include <arpa/inet.h>
#include <linux/capability.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <map>
#include <string>
#include <thread>

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
#include "vmm/jail/jail.h"
#include "vmm/jail/seccomp.h"
#include "vmm/jail/signals.h"
#include "vmm/jail/tun_supply.h"

namespace {

using namespace mayfly;
namespace jail = vmm::jail;

const char* argument = "";
jail::TunSupply tuns;

long number() { return std::stol(argument); }

long connect_to_loopback() {
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(number()), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  return ::connect(::socket(AF_INET, SOCK_STREAM, 0), reinterpret_cast<const sockaddr*>(&address),
                   sizeof(address));
}

long gain_capability() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, 2> sets{};
  sets[0].effective = sets[0].permitted = 1U << CAP_SYS_ADMIN;
  return ::syscall(SYS_capset, &header, sets.data());
}

long attach_tap() {
  ifreq request{};
  request.ifr_flags = IFF_TAP | IFF_NO_PI;
  std::string_view(argument).copy(request.ifr_name, IFNAMSIZ - 1);
  return ::ioctl(tuns.take().get(), TUNSETIFF, &request);
}

long start_threads() {
  try {
    std::thread([] {}).join();
    for (long started = 0; started < number(); ++started) {
      std::thread([] { ::poll(nullptr, 0, -1); }).detach();
    }
    return 0;
  } catch (const std::system_error& error) {
    errno = error.code().value();
    return -1;
  }
}

long map(std::size_t size, int access, int flags = 0) {
  return ::mmap(nullptr, size, access, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0) == MAP_FAILED
             ? -1
             : 0;
}

long allocate_and_throw() {
  try {
    base::fail(base::ErrorKind::kInvalid, "{}", std::string(4 * base::kMiB, 'x'));
  } catch (const base::Error& error) {
    return std::strlen(error.what()) == 4 * base::kMiB ? 0 : -1;
  }
}

long raise_limit() {
  const rlimit more{.rlim_cur = 1, .rlim_max = 1};
  return ::setrlimit(RLIMIT_CORE, &more);
}

long set_up_ring() {
  io_uring_params parameters{};
  return ::syscall(SYS_io_uring_setup, 1, &parameters);
}

const std::map<std::string_view, long (*)()> kAttempts = {
    {"read", []() -> long { return ::open(argument, O_RDONLY); }},
    {"create", []() -> long { return ::open(argument, O_WRONLY | O_CREAT, 0600); }},
    {"create-setuid", []() -> long { return ::open(argument, O_WRONLY | O_CREAT, 04755); }},
    {"see", []() -> long { return ::getpgid(number()); }},
    {"signal", []() -> long { return ::tgkill(number(), number(), 0); }},
    {"connect", connect_to_loopback},
    {"unix-socket", []() -> long { return ::socket(AF_UNIX, SOCK_STREAM, 0); }},
    {"capability", gain_capability},
    {"chroot", []() -> long { return ::chroot("/"); }},
    {"raise-limit", raise_limit},
    {"tap", attach_tap},
    {"threads", start_threads},
    {"fill", [] { return map(number() * base::kMiB, PROT_READ | PROT_WRITE, MAP_POPULATE); }},
    {"map-code", [] { return map(base::kPageSize, PROT_READ | PROT_EXEC); }},
    {"make-code", []() -> long { return ::mprotect(nullptr, 0, PROT_EXEC); }},
    {"fork", []() -> long { return ::fork() == 0 ? (std::_Exit(0), 0) : 0; }},
    {"exec", []() -> long { return ::execl("", "", nullptr); }},
    {"ring", set_up_ring},
    {"ioctl", []() -> long { return ::ioctl(-1, number(), 0); }},
    {"throw", allocate_and_throw},
    {"abort", []() -> long { std::abort(); }},
};

void enter(std::string_view layer) {
  if (layer.starts_with("jail")) {
    tuns.stock();
    jail::enter(layer == "jail" ? std::nullopt : std::optional<std::string>(layer.substr(5)));
  } else if (layer != "none") {
    jail::filter_process(layer.ends_with("+paths") ? jail::Reach::kPaths
                                                   : jail::Reach::kDescriptors);
  }
  if (layer.starts_with("loop")) {
    jail::filter_loop_thread();
  } else if (layer.starts_with("vcpu")) {
    jail::filter_vcpu_thread();
  }
}

}  // namespace

int main(int count, char** arguments) {
  try {
    const auto attempt = kAttempts.at(count > 2 ? arguments[2] : "");
    argument = count > 3 ? arguments[3] : "";
    jail::handle_fatal_signals();
    enter(arguments[1]);
    base::write_all(STDOUT_FILENO, attempt() < 0 ? base::describe_errno(errno) : "done", "stdout");
    std::_Exit(EXIT_SUCCESS);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}", error.what());
    std::_Exit(EXIT_FAILURE);
  }
}
