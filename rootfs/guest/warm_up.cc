#include "rootfs/guest/warm_up.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "rootfs/guest/chunk.h"
#include "rootfs/guest/interpreter.h"
#include "rootfs/guest/workspace.h"

namespace mayfly::rootfs {
namespace {

constexpr const char* kLikelyPrograms =
    "node -e 'console.log(0)'; "
    "cat $(type -P awk cat cp cut date env find grep head ls mkdir mv rm sed sleep sort tail tr wc)"
    " >/dev/null; ls /; sed '' /dev/null";

constexpr std::size_t kMaxComplaintSize = 4 * base::kKiB;

/// Waits until the process uses its channel or closes its stderr. Returns the end of the latter.
std::string wait_for(Process& process) {
  Process::Streams& streams = process.streams();
  std::string complaint;
  for (;;) {
    std::array<pollfd, 3> polled = {{{.fd = streams.output.get(), .events = POLLIN},
                                     {.fd = streams.errors.get(), .events = POLLIN},
                                     {.fd = streams.channel.get(), .events = POLLIN}}};
    ::poll(polled.data(), polled.size(), -1);
    if (polled[0].revents != 0) {
      if (read_chunk(streams.output.get(), "a program's output").empty()) {
        streams.output = {};
      }
    } else if (polled[1].revents != 0) {
      const std::string_view bytes = read_chunk(streams.errors.get(), "a program's output");
      if (bytes.empty()) {
        return complaint;
      }
      complaint += bytes;
      complaint.erase(0, complaint.size() - std::min(complaint.size(), kMaxComplaintSize));
    } else if (polled[2].revents != 0) {
      return complaint;
    }
  }
}

/// Nothing if the image lacks the program.
std::unique_ptr<Process> start_if_present(const Command& command, Process::Channel channel,
                                          Reaper& reaper) {
  if (!find_program(command.arguments.front())) {
    return nullptr;
  }
  return std::make_unique<Process>(command, channel, std::make_unique<Cgroup>(), reaper);
}

}  // namespace

void warm_page_cache(Reaper& reaper) {
  const Command command{{"bash", "-c", kLikelyPrograms}, environment_with({})};
  if (const auto shell = start_if_present(command, Process::Channel::kNone, reaper)) {
    wait_for(*shell);
    while (!shell->exit_code()) {
      pollfd ended{.fd = reaper.fd(), .events = POLLIN};
      ::poll(&ended, 1, -1);
      reaper.reap();
    }
  }
}

std::unique_ptr<Process> start_warm_interpreter(const std::vector<std::string>& preload,
                                                Reaper& reaper) {
  auto python = start_if_present(warm_interpreter(preload), Process::Channel::kOpen, reaper);
  if (!python) {
    if (!preload.empty()) {
      base::fail(base::ErrorKind::kInvalid, "cannot preload modules: this template has no python3");
    }
    return nullptr;
  }
  const std::string complaint = wait_for(*python);
  // The only thing that it sends unasked is kReady.
  if (read_chunk(python->streams().channel.get(), "from the warm interpreter").empty()) {
    base::fail(base::ErrorKind::kGuestFailed, "the warm interpreter did not start:\n{}", complaint);
  }
  return python;
}

void settle() {
  // Making a file has the kernel read the disk's tables that a call's files will need.
  constexpr const char* kTrialFile = ".mayfly-trial";
  InputFile({.path = kTrialFile}).append("\n");
  ::sync();
  ::unlink(kTrialFile);
  ::sync();
  // This maps all of our own pages now, and keeps them when code runs the machine out of memory.
  base::check(::mlockall(MCL_CURRENT), "cannot lock mayfly-guest in memory");
}

}  // namespace mayfly::rootfs
