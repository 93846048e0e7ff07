// The part of mayfly bench on the egress gateway. The guest does the timing.

#include <netinet/in.h>

#include <cstring>

#include <nlohmann/json.hpp>

#include "agent/async/worker.h"
#include "agent/gateway/decision.h"
#include "agent/net/listener.h"
#include "agent/net/stream.h"
#include "api/cli/bench/bench.h"

namespace mayfly::api::cli {
namespace {

constexpr unsigned kTransferMebibytes = 4;

/// Prints the milliseconds of each of kNetworkSteps, by each of kNetworkRoutes. Its serve() does
/// what serve_transfers() does.
constexpr std::string_view kProbe = R"(
import json, socket, struct, sys, threading, time
host, port, size = sys.argv[1], *map(int, sys.argv[2:])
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

def serve(peer):
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with peer:
        while request := peer.recv(8, socket.MSG_WAITALL):
            up, down = struct.unpack("!II", request)
            while up:
                up -= peer.recv_into(space) or sys.exit("the client hung up")
            peer.sendall(payload[:down])

def accept(listener):
    while True:
        threading.Thread(target=serve, args=listener.accept()[:1], daemon=True).start()

loopback = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=accept, args=[loopback], daemon=True).start()
routes = [loopback.getsockname(), (socket.gethostbyname(host), port)]
print(json.dumps([measure(address) for address in routes]))
)";

constexpr std::array kNetworkRoutes = {"guest loopback", "gateway"};
constexpr std::array kNetworkSteps = {"new connection", "round trip", "download", "upload"};

/// Each request is two big-endian 32-bit counts: of the bytes that follow it, and of those wanted
/// back.
agent::Task<> serve_transfers(agent::Stream stream) {
  stream.send_without_delay();
  const std::string zeros(protocol::kChunkSize, '\0');
  std::array<std::uint32_t, 2> counts{};
  while (true) {
    std::string request;
    while (request.size() < sizeof(counts)) {
      const std::string_view bytes = co_await stream.read(sizeof(counts) - request.size());
      if (bytes.empty()) {
        co_return;
      }
      request += bytes;
    }
    std::memcpy(counts.data(), request.data(), sizeof(counts));

    for (std::size_t left = ntohl(counts[0]), count = 1; left > 0 && count > 0; left -= count) {
      const std::string_view bytes = co_await stream.read(left);
      count = bytes.size();
    }
    for (std::size_t left = ntohl(counts[1]), count = 1; left > 0 && count > 0; left -= count) {
      count = co_await stream.write_some(std::string_view(zeros).substr(0, left));
    }
  }
}

void probe_network(unsigned runs, const std::string& port, base::Json& report) {
  base::Json fields;
  fields["egress"]["allow"].push_back(fmt::format("{}:{}", agent::gateway::kHostName, port));
  const Resource sandbox(create_sandbox(fields));
  const std::string command =
      fmt::format("python3 - {} {} {} <<'END'{}END\n", agent::gateway::kHostName, port,
                  kTransferMebibytes * base::kMiB, kProbe);

  std::array<std::array<Series, kNetworkRoutes.size()>, kNetworkSteps.size()> times;
  for (unsigned round = 0; round < runs; ++round) {
    show_round("network", round, runs);
    const auto routes =
        base::Value::parse_json(sandbox.exec(command), "the probe's output").items();
    for (std::size_t route = 0; route < kNetworkRoutes.size(); ++route) {
      for (std::size_t step = 0; step < kNetworkSteps.size(); ++step) {
        times[step][route].name = fmt::format("{}, {}", kNetworkSteps[step], kNetworkRoutes[route]);
        times[step][route].samples.push_back(routes.at(route).items().at(step).number());
      }
    }
  }

  for (const auto& [loopback, gateway] : times) {
    report["network"].push_back(loopback);
    report["network"].push_back(gateway);
  }
  const auto& [connection, round_trip, download, upload] = times;
  const auto added = [](const auto& pair) { return pair[1].median() - pair[0].median(); };
  const auto rates = [](const auto& pair) {
    return base::Json{{"guest_loopback", kTransferMebibytes * 1000 / pair[0].median()},
                      {"gateway", kTransferMebibytes * 1000 / pair[1].median()}};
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
  const agent::Service service = serve_transfers;
  co_await agent::first_of(client.run(probe), server.serve(service, std::nullopt));
}

}  // namespace

void bench_network(unsigned runs, base::Json& report) {
  const PostponedSignals signals;
  agent::run_loop(probe_beside_server(runs, report));
}

}  // namespace mayfly::api::cli
