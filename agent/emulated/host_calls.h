// The calls by which the agent in the emulated host has work done on the real machine. Each call
// has its own stream of the tunnel.
#pragma once

#include "agent/config/fleet_config.h"
#include "agent/emulated/tunnel.h"
#include "agent/net/dialer.h"
#include "agent/net/stream.h"
#include "agent/store/host_disk.h"
#include "agent/templates/recipes.h"

namespace mayfly::agent::emulated {

/// In the state folder. An agent on KVM has other records, and would sweep these templates away.
inline constexpr const char* kKeptFolder = "emulated-host.templates";

/// A request is followed by any number of kProgress, and then kDone or kFailed.
enum class HostCall : std::uint8_t {
  kBuild,
  kKeep,
  kChecksum,
  kLookUp,
  kConnect,
  kListen,
  kCredentials,
  kMeasureDisk,
  /// Has no answer.
  kNoteActivity,
  kProgress,
  kDone,
  kFailed,
};

Task<> send_frame(Stream& stream, HostCall type, std::string text);

/// Inside: makes one call. Returns the text of kDone, or throws the failure.
Task<std::string> call_host(Stream& stream, HostCall type, std::string request,
                            Progress progress = {});

/// Outside: answers one request. Only an agent in a fleet is given this user's credentials for S3.
Task<> serve_host_call(Stream stream, Path state_folder, const Dialer& dialer, Tunnel& tunnel,
                       bool is_in_fleet);

/// Inside: as build() and link_or_copy(). The folders are shared, so the files are then there.
Task<Path> request_build(Tunnel& tunnel, Recipe recipe, Progress progress);
Task<> request_keep(Tunnel& tunnel, Path cached, Path kept);

/// Inside: as compute_checksum(), which it calls itself for a file that is not shared.
Task<std::uint64_t> request_checksum(Tunnel& tunnel, Path file, std::uint64_t size);

/// Inside: as measure_host_disk(). Only the real machine sees what its files take.
Task<HostDisk> request_disk_measurement(Tunnel& tunnel, std::uint64_t cache_limit_bytes);

/// Inside: the fleet's credentials are read on the real machine, which has the files.
Task<S3Credentials> request_credentials(Tunnel& tunnel);

/// Inside: reports guests' activity to the listeners outside, whose idle timers it restarts. Runs
/// until it is cancelled.
Task<> pass_activity_on(Tunnel& tunnel);

/// Inside: the real machine's network. A reset arrives as the end of the connection.
Dialer dialer_through(Tunnel& tunnel);

/// Outside: answers kLookUp, kConnect or kListen, for as long as the caller stays.
Task<> answer_network_call(Stream& caller, HostCall type, std::string text, const Dialer& dialer,
                           Tunnel& tunnel);

}  // namespace mayfly::agent::emulated
