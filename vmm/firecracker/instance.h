// Firecracker's front door: turns commands, which name paths, into calls on the core.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "vmm/firecracker/listener.h"
#include "vmm/firecracker/log.h"
#include "vmm/firecracker/metrics.h"
#include "vmm/firecracker/options.h"
#include "vmm/firecracker/routes.h"
#include "vmm/firecracker/snapshots.h"
#include "vmm/host.h"
#include "vmm/machine.h"
#include "vmm/terminal.h"

namespace mayfly::vmm::firecracker {

/// A request that fails changes nothing. The loop stops when the guest does.
class Instance {
 public:
  /// Listens, and starts the VM of a config file, as `options` say.
  Instance(Host& host, const Options& options);

  /// Once the loop has stopped: how the guest ended. The sockets' files are gone by then.
  const Ending& ending() const { return ending_; }

 private:
  /// What a config takes hold of at once, so that its user can set up the other end before a start.
  struct Endpoints {
    std::map<std::string, base::Fd> taps;
    std::shared_ptr<Listener> vsock;
  };

  std::string serve(const Request& request);

  void run(const Answer&) {}
  void run(Config config);
  void run(const LoggerConfig& config) { log_.configure(config); }
  void run(MetricsConfig config);
  void run(Start);
  void run(Pause);
  void run(Resume);
  void run(FlushMetrics);
  void run(const ReplaceDrive& replace);
  void run(const CreateSnapshot& create);
  void run(const LoadSnapshot& load);

  Endpoints endpoints_for(const Config& config) const;
  template <typename... Arguments>
  void make_machine(Stopwatch& stopwatch, Arguments&&... arguments);
  void serve_vsock();
  void record(std::string_view group, const Stopwatch& stopwatch);
  void end(const Ending& ending);

  Host& host_;
  Status status_;
  Log log_;
  std::optional<Metrics> metrics_;
  devices::Counters counters_;
  std::optional<RawTerminal> terminal_;
  std::unique_ptr<Machine> machine_;
  MemoryPaths memory_paths_;
  Endpoints endpoints_;
  std::optional<Listener> api_;
  Ending ending_;
};

}  // namespace mayfly::vmm::firecracker
