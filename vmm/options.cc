// getopt does this job because it, unlike CLI11, adds nothing to the start of every VM.
#include "vmm/options.h"

#include <fcntl.h>
#include <getopt.h>
#include <unistd.h>

#include <array>
#include <charconv>

#include "base/error.h"
#include "base/units.h"
#include "vmm/firecracker/fields.h"

namespace mayfly::vmm {
namespace {

enum Flag : int {
  kHelp = 'h',
  kVersion = 256,
  kCpuFeatures,
  kControlFd,
  kNetworkFd,
  kRestore,
  kJail,
  kSkipJail
};

enum FirecrackerFlag : int {
  kApiSock = 512,
  kConfigFile,
  kNoApi,
  kId,
  kLogPath,
  kLevel,
  kShowLevel,
  kShowLogOrigin,
  kMetricsPath,
  kMaxPayloadSize,
  kNoSeccomp,
};

constexpr auto kFlags = std::to_array<option>({
    {"help", no_argument, nullptr, kHelp},
    {"version", no_argument, nullptr, kVersion},
    {"cpu-features", no_argument, nullptr, kCpuFeatures},
    {"control-fd", required_argument, nullptr, kControlFd},
    {"network-fd", required_argument, nullptr, kNetworkFd},
    {"restore", required_argument, nullptr, kRestore},
    {"jail", required_argument, nullptr, kJail},
    {"dangerously-skip-jail", no_argument, nullptr, kSkipJail},
    {"api-sock", required_argument, nullptr, kApiSock},
    {"config-file", required_argument, nullptr, kConfigFile},
    {"no-api", no_argument, nullptr, kNoApi},
    {"id", required_argument, nullptr, kId},
    {"log-path", required_argument, nullptr, kLogPath},
    {"level", required_argument, nullptr, kLevel},
    {"show-level", no_argument, nullptr, kShowLevel},
    {"show-log-origin", no_argument, nullptr, kShowLogOrigin},
    {"metrics-path", required_argument, nullptr, kMetricsPath},
    {"http-api-max-payload-size", required_argument, nullptr, kMaxPayloadSize},
    {"no-seccomp", no_argument, nullptr, kNoSeccomp},
    {},
});

[[noreturn]] void refuse(std::string_view complaint) {
  base::fail(base::ErrorKind::kInvalid, "{}. See mayfly-vmm --help.", complaint);
}

int parse_descriptor(std::string_view flag, std::string_view text) {
  int fd = -1;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), fd);
  if (error != std::errc() || end != text.end() || fd < 0 || ::fcntl(fd, F_GETFD) < 0) {
    refuse(fmt::format("{} needs the number of an open descriptor, not \"{}\"", flag, text));
  }
  return fd;
}

std::size_t parse_payload_size(std::string_view text) {
  constexpr std::size_t kMost = 16 * base::kMiB;
  std::size_t size = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), size);
  if (error != std::errc() || end != text.end() || size == 0 || size > kMost) {
    refuse(fmt::format("--http-api-max-payload-size needs a number from 1 to {}", kMost));
  }
  return size;
}

void apply(FirecrackerFlag flag, std::string_view value, firecracker::Options& options) {
  switch (flag) {
    case kApiSock:
      options.api_sock = value;
      break;
    case kConfigFile:
      options.config_file = value;
      break;
    case kNoApi:
      options.no_api = true;
      break;
    case kId:
      if (!firecracker::is_id(value)) {
        refuse("--id needs from 1 to 64 letters, digits, underscores and hyphens");
      }
      options.id = value;
      break;
    case kLogPath:
      options.logger.log_path = value;
      break;
    case kLevel:
      options.logger.level = firecracker::level_named(value);
      if (!options.logger.level) {
        refuse("--level needs Off, Error, Warning, Info, Debug or Trace");
      }
      break;
    case kShowLevel:
      options.logger.show_level = true;
      break;
    case kShowLogOrigin:
      options.logger.show_log_origin = true;
      break;
    case kMetricsPath:
      options.metrics_path = value;
      break;
    case kMaxPayloadSize:
      options.max_body_size = parse_payload_size(value);
      break;
    case kNoSeccomp:  // Firecracker's Go SDK passes this unasked. The filters stay on.
      break;
  }
}

void check_purpose(const Options& options) {
  const auto& api = options.firecracker;
  if (int(api.has_value()) + int(options.restore.has_value()) +
              int(options.control_fd.has_value()) !=
          1 ||
      (api && !api->api_sock && !api->config_file)) {
    refuse("give either --api-sock or --config-file, or --restore, or --control-fd");
  }
  if (api && api->no_api && !api->config_file) {
    refuse("--no-api needs --config-file");
  }
  if (api && api->api_sock == "") {
    refuse("--api-sock needs a path");
  }
}

}  // namespace

std::string_view usage() {
  return R"(Runs one microVM on KVM.

Usage: mayfly-vmm [--api-sock PATH] [--config-file FILE] [--no-api] [OPTION]...
       mayfly-vmm --restore DIR
       mayfly-vmm --control-fd N

  --api-sock PATH  Serve Firecracker's HTTP API on a Unix socket.
  --config-file FILE
                   Boot the VM that a Firecracker config file describes.
  --restore DIR    Run the snapshot in DIR, which is left unchanged. The guest's console is
                   on stdin and stdout. Ends when the guest reboots or powers off.
  --control-fd N   Take requests from mayfly's agent on an inherited socket. The console goes
                   to stdout. Ends when the socket closes or the guest stops.
  --network-fd N   Give that jail an empty network namespace that root has made, not a new one.
  --jail DIR       Run in new namespaces, with no capability, seeing no file outside DIR.
                   With --control-fd the jail is on already, and holds no file at all.
  --dangerously-skip-jail
                   Leave --control-fd unjailed, so that only seccomp holds back a broken VMM.
  --cpu-features   Print the CPU features that this host can give a restored guest.
  --version        Print the release.
  -h, --help       Print this text.

With --api-sock or --config-file, the guest's console is on stdin and stdout, and there are:

  --no-api         Serve no API, even with --api-sock.
  --id ID          Name the instance.
  --log-path PATH  Log to a file or FIFO. With only --level, the log goes to stderr.
  --level LEVEL    Off, Error, Warning, Info, Debug or Trace.
  --show-level, --show-log-origin
                   Add the level, or the source line, to each line of the log.
  --metrics-path PATH
                   Write a line of JSON there every minute.
  --http-api-max-payload-size BYTES
                   Limit a request's body (51200).
  --no-seccomp     Accepted for Firecracker's clients. The filters stay on.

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
      case kCpuFeatures:
        options.cpu_features = true;
        break;
      case kControlFd:
        options.control_fd = parse_descriptor("--control-fd", optarg);
        break;
      case kNetworkFd:
        options.network_fd = parse_descriptor("--network-fd", optarg);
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
      case '?':
        refuse(fmt::format("{} is not an option", arguments[at]));
      default:
        apply(FirecrackerFlag(flag), optarg != nullptr ? optarg : "",
              options.firecracker ? *options.firecracker : options.firecracker.emplace());
    }
  }
  if (std::size_t(optind) < arguments.size()) {
    refuse(fmt::format("{} is not an option", arguments[optind]));
  }
  if (!options.help && !options.version && !options.cpu_features) {
    check_purpose(options);
  }
  if (options.jail_folder && (options.control_fd || skip_jail)) {
    refuse("--jail goes with neither --control-fd nor --dangerously-skip-jail");
  }
  if (options.network_fd && (!options.control_fd || skip_jail)) {
    refuse("--network-fd is only for the jail of --control-fd");
  }
  options.jailed = options.jail_folder || (options.control_fd && !skip_jail);
  return options;
}

}  // namespace mayfly::vmm
