// mayfly-vmm: one process, one VM.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "base/error.h"
#include "base/file.h"
#include "base/version.h"
#include "vmm/control_server.h"
#include "vmm/firecracker/instance.h"
#include "vmm/host.h"
#include "vmm/jail/jail.h"
#include "vmm/jail/seccomp.h"
#include "vmm/jail/signals.h"
#include "vmm/machine.h"
#include "vmm/options.h"
#include "vmm/snapshot_folder.h"
#include "vmm/terminal.h"

namespace mayfly::vmm {
namespace {

constexpr int kWrongUsage = 2;

void complain(std::string_view message) { fmt::print(stderr, "mayfly-vmm: {}\n", message); }

void prepare_process() {
  // A console that nobody reads, or a snapshot over the size limit, is no reason to end the VM.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  jail::handle_fatal_signals();
  // A standard descriptor that is closed would be reused, and the console written into a disk.
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) {
      std::ignore = base::open_file("/dev/null", O_RDWR).release();
    }
  }
}

/// Opens what the jail will hide, enters it, and makes the rest inside.
Host make_host(const Options& options) {
  jail::TunSupply tuns;
  if (options.network_fd) {
    jail::join_network(*options.network_fd);
  }
  if (options.jailed) {
    jail::close_inherited(options.control_fd);
  }
  base::Fd kvm = open_kvm();
  if (options.jail_folder) {
    tuns.stock();
  }
  Verifier verifier = options.control_fd ? Verifier() : Verifier::for_this_boot();
  if (options.jailed) {
    jail::enter(options.jail_folder, options.network_fd.has_value());
  }
  // Once there are threads, growing the descriptor table waits for an RCU grace period.
  const base::Fd highest(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 1023));
  return {.kvm = std::move(kvm), .tuns = std::move(tuns), .verifier = std::move(verifier)};
}

/// The loop's thread starts serving here, whichever front door is open.
void run_loop(Host& host) { host.loop.run(); }

// Every front door leaves with _Exit: the kernel takes a VM apart faster than destructors would.

[[noreturn]] void leave(const Ending& ending) {
  if (!ending.clean) {
    complain("the guest " + ending.reason);
  }
  std::_Exit(ending.clean ? EXIT_SUCCESS : EXIT_FAILURE);
}

[[noreturn]] void serve_agent(Host& host, base::Fd socket) {
  const ControlServer server(host, std::move(socket));
  run_loop(host);
  std::_Exit(EXIT_SUCCESS);
}

[[noreturn]] void run_snapshot(Host& host, const std::string& folder) {
  auto [state, config] = open_snapshot_folder(folder, host.verifier);
  std::optional<RawTerminal> terminal(std::in_place);
  host.console_input = terminal->input();

  Ending ending;
  const auto on_end = [&](const Ending& how) {
    ending = how;
    host.loop.stop();
  };
  Stopwatch stopwatch;
  Machine machine(host, state, std::move(config), on_end, stopwatch);
  machine.resume();
  run_loop(host);

  terminal.reset();
  leave(ending);
}

[[noreturn]] void serve_firecracker(Host& host, const firecracker::Options& options) {
  firecracker::Instance instance(host, options);
  run_loop(host);
  leave(instance.ending());
}

/// With "tsc_scaling", a guest may come from a CPU with another clock rate.
void print_cpu_features() {
  const base::Fd kvm = open_kvm();
  const bool scales = ::ioctl(kvm.get(), KVM_CHECK_EXTENSION, KVM_CAP_TSC_CONTROL) > 0;
  const std::string names = x86::feature_names(x86::offered_cpuid(kvm));
  base::write_all(STDOUT_FILENO, names + (scales ? " tsc_scaling\n" : "\n"), "stdout");
}

void run(const Options& options) {
  if (options.help || options.version) {
    const std::string version = fmt::format("mayfly-vmm {}\n", base::version());
    base::write_all(STDOUT_FILENO, options.help ? usage() : version, "stdout");
    return;
  }
  if (options.cpu_features) {
    print_cpu_features();
    return;
  }
  prepare_process();
  Host host = make_host(options);
  // Nothing from a client, a file or a guest has been read yet.
  jail::filter_process(options.control_fd ? jail::Reach::kDescriptors : jail::Reach::kPaths);
  if (options.control_fd) {
    serve_agent(host, base::Fd(*options.control_fd));
  }
  if (options.firecracker) {
    serve_firecracker(host, *options.firecracker);
  }
  run_snapshot(host, *options.restore);
}

}  // namespace
}  // namespace mayfly::vmm

int main(int count, char** arguments) {
  using namespace mayfly::vmm;
  std::optional<Options> options;
  try {
    options = parse_options({arguments, std::size_t(count)});
    run(*options);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    complain(error.what());
    // Exit handlers, such as a leak checker's, need more than seccomp allows.
    std::_Exit(options ? EXIT_FAILURE : kWrongUsage);
  }
}
