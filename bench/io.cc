// The parts on the VMMs alone, which are given the same config file: a cold boot, and throughput.

#include <array>
#include <deque>

#include "api/cli/output.h"
#include "base/file.h"
#include "bench/guest.h"
#include "bench/network.h"
#include "bench/parts.h"
#include "bench/rounds.h"
#include "bench/transfer.h"

namespace mayfly::bench {
namespace {

constexpr std::uint16_t kServerPort = 5000;
constexpr const char* kScratchDrive = "scratch.drive";
constexpr const char* kAsyncPeer = "Firecracker, Async";

/// Comes before kTransferLoop.
constexpr std::string_view kServer = R"(
import _socket as socket, mmap, os, sys
port, mebibytes = map(int, sys.argv[1:])
block = mmap.mmap(-1, 1 << 20)
block.write(b"x" * len(block))
disk = os.open("/dev/vdb", os.O_RDWR | os.O_DIRECT)
listeners = socket.socket(socket.AF_VSOCK), socket.socket()
for listener, address in zip(listeners, (socket.VMADDR_CID_ANY, "")):
    listener.bind((address, port))
    listener.listen()
listeners[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
os.write(1, b"ready")
host = socket.socket(fileno=listeners[os.fork() == 0]._accept()[0])
)";

struct Transfer {
  const char* name;
  char letter;
  bool over_tcp = false;
};

constexpr std::array kTransfers = {Transfer{"disk write", 'w'},
                                   Transfer{"disk read", 'r'},
                                   Transfer{"vsock to the guest", 'i'},
                                   Transfer{"vsock from the guest", 'o'},
                                   Transfer{"network to the guest", 'i', true},
                                   Transfer{"network from the guest", 'o', true}};

bool uses_disk(const Transfer& transfer) {
  return transfer.letter == 'w' || transfer.letter == 'r';
}

Sample transfer_once(const ApiVmm& vm, const Wire& server, char letter) {
  const NamedValues before = counts_of(vm.id());
  Sample sample{mib_per_second(server, letter), {}, counts_of(vm.id())};
  for (std::size_t i = 0; i < before.size(); ++i) {
    sample.counts.at(i).second -= before[i].second;
  }
  return sample;
}

/// A booted guest that runs kServer.
struct Side {
  Side(std::string side, const Path& vmm, const Guest& guest)
      : name(std::move(side)), berth(vmm, true), vm(berth, guest, false) {
    await_boot(vm);
    server.emplace(vm, true,
                   exec_messages(fmt::format("python3 -S - {} {} <<'END'{}{}END\n", kServerPort,
                                             kTransferMib, kServer, kTransferLoop)));
    server->next();
    if (const auto ready = server->next();
        !ready || !std::holds_alternative<wire::Stdout>(*ready)) {
      server->finish();
    }
    vsock = vm.connect(kServerPort, "");
    tcp.emplace(dial_guest(berth.tap, kServerPort));
  }

  std::string name;
  Berth berth;
  ApiVmm vm;
  std::optional<Talk> server;
  std::optional<Wire> vsock;
  std::optional<Wire> tcp;
};

}  // namespace

void measure_boot(const Options& options, Results& results) {
  const Guest guest = linux_guest(definition_of(options.template_name));
  const auto boot = [&](const Berth& berth) {
    const auto began = Clock::now();
    ApiVmm vm(berth, guest, false);
    await_boot(vm);
    return Sample{.value = milliseconds(Clock::now() - began), .counts = counts_of(vm.id())};
  };
  const Berth ours(our_vmm(), true);
  const Berth peer(options.peer, true);
  interleave({{"mayfly", [&] { return boot(ours); }}, {"Firecracker", [&] { return boot(peer); }}},
             options.fewer_runs(3), await_quiet, results);
  results.compare("mayfly", "Firecracker", at_most(1));
}

void measure_io(const Options& options, Results& results) {
  Guest guest = linux_guest(definition_of(options.template_name));
  guest.scratch_drive = kScratchDrive;
  base::replace_file(kScratchDrive, std::string(kTransferMib * base::kMiB, 'x'));
  show_progress("booting the guests");
  std::deque<Side> sides;
  sides.emplace_back("mayfly", our_vmm(), guest);
  sides.emplace_back("Firecracker", options.peer, guest);
  try {
    guest.io_engine = "Async";
    sides.emplace_back(kAsyncPeer, options.peer, guest);
  } catch (const base::Error& error) {
    // Containers forbid io_uring.
    api::cli::show_message(fmt::format("{} is left out: {}", kAsyncPeer, error.what()));
  }

  std::vector<Contender> contenders;
  for (const Transfer& transfer : kTransfers) {
    for (const Side& side : sides) {
      const Wire& server = (transfer.over_tcp ? side.tcp : side.vsock).value();
      if (side.name != kAsyncPeer || uses_disk(transfer)) {
        contenders.push_back({fmt::format("{}, {}", transfer.name, side.name),
                              [&] { return transfer_once(side.vm, server, transfer.letter); }});
      }
    }
  }
  interleave(contenders, options.fewer_runs(3), await_quiet, results, "MiB/s");
  for (const Transfer& transfer : kTransfers) {
    const std::string work = fmt::format("{}, ", transfer.name);
    const Series* best = results.find(work + "Firecracker");
    if (const Series* async = results.find(work + kAsyncPeer);
        async && async->p50() > best->p50()) {
      best = async;
    }
    results.compare(work + "mayfly", best->name, at_least(1));
  }
}

}  // namespace mayfly::bench
