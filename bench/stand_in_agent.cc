#include <nlohmann/json.hpp>

#include "agent/async/log.h"
#include "agent/async/stall_detector.h"
#include "agent/async/stop_signals.h"
#include "agent/config/host.h"
#include "agent/gateway/host_dialer.h"
#include "agent/runtime/process_spawner.h"
#include "agent/store/state_folder.h"
#include "api/doors/front_doors.h"
#include "base/error.h"
#include "base/file.h"
#include "bench/stand_in.h"
#include "bench/waiting.h"
#include "snapshot/checksum.h"

namespace mayfly::bench {
namespace {

/// The stand-in reads no kernel and no image, so one folder of empty files serves for every recipe.
void make_empty_template(const agent::Path& folder) {
  constexpr std::uint64_t kImageBytes = base::kMiB;
  if (!exists(folder / "id")) {
    create_directories(folder);
    base::replace_file(folder / "vmlinux", "");
    base::replace_file(folder / "image", std::string(kImageBytes, '\0'));
    const std::uint64_t checksum =
        snapshot::checksum_file(base::open_file(folder / "image"), kImageBytes, "the image");
    base::replace_file(folder / "image.checksum", fmt::format("{:x}", checksum));
    base::replace_file(folder / "id", "stand-in");
  }
}

agent::Task<agent::Path> built_already(agent::Path folder) { co_return folder; }

/// It would mark an agent's real sandboxes as failed, and save its own over theirs.
void require_own_folder(const agent::Path& folder) {
  if (exists(folder / "mayfly.db") && !exists(folder / "stand-in")) {
    base::fail(base::ErrorKind::kConflict, "{} is the state folder of a real agent",
               folder.string());
  }
  agent::make_private_folder(folder / "stand-in");
}

agent::Task<> listen_until_stopped(agent::StateFolder& state, agent::Listener& listener,
                                   agent::Service service) {
  agent::StopSignals signals;
  state.announce(listener.url());
  agent::log_info("listening on " + listener.url());
  co_await agent::first_of(listener.serve(std::move(service), std::nullopt), signals.until_asked());
  state.withdraw();
}

}  // namespace

void serve_with_stand_ins(const std::filesystem::path& state_folder) {
  agent::raise_descriptor_limit();
  agent::StateFolder state(absolute(state_folder));
  require_own_folder(state.path());
  const agent::Path own = state.path() / "stand-in";
  make_empty_template(own / "built");
  ::setenv("XDG_CACHE_HOME", own.c_str(), 1);
  const agent::Config config = agent::make_config({{"state-dir", state.path()},
                                                   {"accel", "kvm"},
                                                   {"memory-mib", "16777216"},
                                                   {"tenant-sandboxes", "100000"},
                                                   {"tenant-requests-per-second", "1000000"}});
  agent::log_info("every VMM of this agent is a stand-in, which runs no code");

  agent::Listener listener("127.0.0.1:0");
  agent::ProcessSpawner spawner({.path = agent::install_folder() / "bin/mayfly-stand-in"});
  agent::Agent agent(
      config, agent::admin_key(state.path()), spawner,
      [&](const agent::Recipe&, const agent::Progress&) { return built_already(own / "built"); },
      agent::FileJobs(), agent::host_dialer(config.gateway.host_rules, config.dns));
  agent::run_loop(api::serve_front_doors(
      agent, std::bind_front(listen_until_stopped, std::ref(state), std::ref(listener))));
  fmt::print("{}\n", milliseconds(agent::loop_times().longest_turn));
}

}  // namespace mayfly::bench
