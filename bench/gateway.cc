// The part on the gateway. One program talks to one server from two guests: a sandbox of a real
// agent, and a VM whose tap leads straight to the server.

#include <nlohmann/json.hpp>

#include "agent/gateway/decision.h"
#include "bench/guest.h"
#include "bench/network.h"
#include "bench/own_agent.h"
#include "bench/parts.h"
#include "bench/rounds.h"
#include "bench/transfer.h"
#include "protocol/link.h"

namespace mayfly::bench {
namespace {

constexpr std::uint16_t kTransferPort = 5001;
constexpr const char* kDirectSnapshot = "direct";

/// Comes before kTransferLoop. Its first byte has the gateway dial, and is no start of HTTP or TLS.
constexpr std::string_view kClient = R"(
import _socket as socket, mmap, sys
port, mebibytes = map(int, sys.argv[2:])
block = mmap.mmap(-1, 1 << 20)
block.write(b"x" * len(block))
host = socket.socket()
host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
host.connect((sys.argv[1], port))
host.send(b"\0")
)";

/// A command that leaves the program running in the background.
std::string client_command(std::string_view host) {
  return fmt::format("python3 -S - {} {} {} >/dev/null 2>&1 <<'END' &{}{}END\n", host,
                     kTransferPort, kTransferMib, kClient, kTransferLoop);
}

/// A sandbox's memory is mapped from a snapshot in small pages, and its writes are tracked. The
/// other guest is restored in the same way, so that only the route differs.
void save_booted_guest(const Berth& berth, const std::string& template_name) {
  ApiVmm vm(berth, linux_guest(definition_of(template_name)), true);
  await_boot(vm);
  vm.set_state("Paused");
  vm.save(kDirectSnapshot, "Diff");
}

Wire accept_client(const base::Fd& listener) {
  Wire client(accept_from(listener));
  client.read_through({"\0", 1});
  return client;
}

}  // namespace

void measure_gateway(const Options& options, Results& results) {
  show_progress("starting the guests");
  const Berth berth(our_vmm(), true);
  save_booted_guest(berth, options.template_name);
  Laps unused;
  ApiVmm vm(berth, kDirectSnapshot, true, unused);
  vm.await_reply();
  const base::Fd on_tap = listen_on_tap(berth.tap, kTransferPort);
  Talk(vm, true, exec_messages(client_command(protocol::kNameServerAddress))).finish();
  const Wire direct = accept_client(on_tap);

  OwnAgent agent;
  const base::Fd on_loopback = listen_on_loopback(kTransferPort);
  base::Json fields;
  fields["egress"]["allow"].push_back(
      fmt::format("{}:{}", agent::gateway::kHostName, kTransferPort));
  const std::string sandbox = agent.create(options.template_name, fields);
  expect_output(agent.post(sandbox + "/exec", {{"cmd", client_command(agent::gateway::kHostName)}}),
                "");
  const Wire relayed = accept_client(on_loopback);
  agent.settle();

  const auto contender = [](const char* name, const Wire& guest, char letter) {
    return Contender{name, [&guest, letter] { return Sample{mib_per_second(guest, letter)}; }};
  };
  interleave(
      {contender("download, gateway", relayed, 'i'), contender("download, direct tap", direct, 'i'),
       contender("upload, gateway", relayed, 'o'), contender("upload, direct tap", direct, 'o')},
      options.fewer_runs(3), await_quiet, results, "MiB/s");
  results.compare("download, gateway", "download, direct tap", at_least(0.8));
  results.compare("upload, gateway", "upload, direct tap");
}

}  // namespace mayfly::bench
