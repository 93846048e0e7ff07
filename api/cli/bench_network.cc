// The part of mayfly bench on the egress gateway. The guest does the timing.

#include <nlohmann/json.hpp>

#include "agent/async/worker.h"
#include "agent/gateway/decision.h"
#include "agent/gateway/yardstick.h"
#include "agent/net/listener.h"
#include "api/cli/bench.h"
#include "api/cli/bench_made.h"
#include "api/cli/ids.h"
#include "api/cli/local_agent.h"
#include "api/cli/status_line.h"

namespace mayfly::api::cli {
namespace {

constexpr unsigned kTransferMebibytes = 4;

/// Prints the milliseconds of each of kNetworkSteps, by each of kNetworkWays.
constexpr std::string_view kProbe = R"(
import json, socket, struct, sys, time
host, port, tap_port, size = sys.argv[1], *map(int, sys.argv[2:])
payload, space = bytes(size), bytearray(1 << 20)

def exchange(peer, up, down):
    peer.sendall(struct.pack("!II", up, down))
    if up:
        peer.sendall(payload)
    while down:
        down -= peer.recv_into(space) or sys.exit("the server hung up")

def timed(step, times=1):
    start = time.perf_counter()
    for _ in range(times):
        step()
    return (time.perf_counter() - start) * 1000 / times

def connect(address):
    peer = socket.socket()
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    peer.connect(address)
    exchange(peer, 0, 1)
    return peer

def measure(address):
    with connect(address) as peer:
        return [timed(lambda: connect(address).close(), 5), timed(lambda: exchange(peer, 0, 1), 20),
                timed(lambda: exchange(peer, 0, size)), timed(lambda: exchange(peer, size, 1))]

ways = [("192.0.2.1", tap_port), (socket.gethostbyname(host), port)]
print(json.dumps([measure(address) for address in ways]))
)";

constexpr std::array kNetworkWays = {"direct tap", "gateway"};
constexpr std::array kNetworkSteps = {"new connection", "round trip", "download", "upload"};

void probe_network(unsigned runs, const std::string& port, base::Json& report) {
  base::Json fields = {{"yardstick", true}};
  fields["egress"]["allow"].push_back(fmt::format("{}:{}", agent::gateway::kHostName, port));
  const Made sandbox(post(std::string(kSandboxes.path), sandbox_request(fields)));
  const std::string command =
      fmt::format("python3 - {} {} {} {} <<'END'{}END\n", agent::gateway::kHostName, port,
                  agent::gateway::kYardstickPort, kTransferMebibytes * base::kMiB, kProbe);

  std::array<std::array<Series, kNetworkWays.size()>, kNetworkSteps.size()> times;
  for (unsigned round = 0; round < runs; ++round) {
    show_status(fmt::format("network: round {} of {}", round + 1, runs));
    const auto ways = base::Value::parse_json(sandbox.exec(command), "the probe's output").items();
    for (std::size_t way = 0; way < kNetworkWays.size(); ++way) {
      for (std::size_t step = 0; step < kNetworkSteps.size(); ++step) {
        times[step][way].name = fmt::format("{}, {}", kNetworkSteps[step], kNetworkWays[way]);
        times[step][way].samples.push_back(ways.at(way).items().at(step).number());
      }
    }
  }

  for (const auto& [direct, gateway] : times) {
    report["network"].push_back(direct.summary());
    report["network"].push_back(gateway.summary());
  }
  const auto& [connection, round_trip, download, upload] = times;
  const auto added = [](const auto& pair) {
    return pair[1].percentile(0.5) - pair[0].percentile(0.5);
  };
  const auto rates = [](const auto& pair) {
    return base::Json{{"direct_tap", kTransferMebibytes * 1000 / pair[0].percentile(0.5)},
                      {"gateway", kTransferMebibytes * 1000 / pair[1].percentile(0.5)}};
  };
  report["gateway"] = {
      {"added_ms", {{"connection", added(connection)}, {"round_trip", added(round_trip)}}},
      {"download_mib_per_second", rates(download)},
      {"upload_mib_per_second", rates(upload)},
      {"transfer_mib", kTransferMebibytes}};
}

agent::Task<> probe_beside_server(unsigned runs, base::Json& report) {
  agent::Listener server("127.0.0.1:0");
  agent::Worker client;
  const std::string port = server.url().substr(server.url().rfind(':') + 1);
  const std::function<void()> probe = [&] { probe_network(runs, port, report); };
  const agent::Service yardstick = agent::gateway::serve_yardstick;
  co_await agent::first_of(client.run(probe), server.serve(yardstick, std::nullopt));
}

}  // namespace

void bench_network(unsigned runs, base::Json& report) {
  const PostponedSignals signals;
  agent::run_loop(probe_beside_server(runs, report));
}

}  // namespace mayfly::api::cli
