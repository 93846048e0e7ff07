// getopt does this job because it, unlike CLI11, adds nothing to the start of every VM.
#include "vmm/options.h"

#include <fcntl.h>
#include <getopt.h>
#include <unistd.h>

#include <array>
#include <charconv>

#include "base/error.h"

namespace mayfly::vmm {
namespace {

enum Flag : int { kHelp = 'h', kVersion = 256, kControlFd, kRestore, kJail, kSkipJail };

constexpr auto kFlags = std::to_array<option>({
    {"help", no_argument, nullptr, kHelp},
    {"version", no_argument, nullptr, kVersion},
    {"control-fd", required_argument, nullptr, kControlFd},
    {"restore", required_argument, nullptr, kRestore},
    {"jail", required_argument, nullptr, kJail},
    {"dangerously-skip-jail", no_argument, nullptr, kSkipJail},
    {},
});

[[noreturn]] void refuse(std::string_view complaint) {
  base::fail(base::ErrorKind::kInvalid, "{}. See mayfly-vmm --help.", complaint);
}

int parse_descriptor(std::string_view text) {
  int fd = -1;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), fd);
  if (error != std::errc() || end != text.end() || fd < 0 || ::fcntl(fd, F_GETFD) < 0) {
    refuse(fmt::format("--control-fd needs the number of an open descriptor, not \"{}\"", text));
  }
  return fd;
}

}  // namespace

std::string_view usage() {
  return R"(Runs one microVM on KVM.

Usage: mayfly-vmm --restore DIR
       mayfly-vmm --control-fd N

  --restore DIR    Run the snapshot in DIR, which is left unchanged. The guest's console is
                   on stdin and stdout. Ends when the guest reboots or powers off.
  --control-fd N   Take requests from mayfly's agent on an inherited socket. The console goes
                   to stdout. Ends when the socket closes or the guest stops.
  --jail DIR       Run in new namespaces, with no capability, seeing no file outside DIR.
                   With --control-fd the jail is on already, and holds no file at all.
  --dangerously-skip-jail
                   Leave --control-fd unjailed, so that only seccomp holds back a broken VMM.
  --version        Print the release.
  -h, --help       Print this text.

Exit status: 0 after a clean stop, 1 after a failure, 2 for a wrong command line.
)";
}

Options parse_options(std::span<char*> arguments) {
  Options options;
  bool skip_jail = false;
  const auto next = [&] {
    return ::getopt_long(int(arguments.size()), arguments.data(), "+:h", kFlags.data(), nullptr);
  };
  for (int at = optind, flag = next(); flag != -1; at = optind, flag = next()) {
    switch (flag) {
      case kHelp:
        options.help = true;
        break;
      case kVersion:
        options.version = true;
        break;
      case kControlFd:
        options.control_fd = parse_descriptor(optarg);
        break;
      case kRestore:
        options.restore = optarg;
        break;
      case kJail:
        options.jail_folder = optarg;
        break;
      case kSkipJail:
        skip_jail = true;
        break;
      case ':':
        refuse(fmt::format("{} needs a value", arguments[at]));
      default:
        refuse(fmt::format("{} is not an option", arguments[at]));
    }
  }
  if (std::size_t(optind) < arguments.size()) {
    refuse(fmt::format("{} is not an option", arguments[optind]));
  }
  if (!options.help && !options.version &&
      options.control_fd.has_value() == options.restore.has_value()) {
    refuse("give either --restore or --control-fd");
  }
  if (options.jail_folder && (options.control_fd || skip_jail)) {
    refuse("--jail goes with neither --control-fd nor --dangerously-skip-jail");
  }
  options.jailed = options.jail_folder || (options.control_fd && !skip_jail);
  return options;
}

}  // namespace mayfly::vmm
