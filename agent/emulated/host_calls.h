// What the agent in the emulated host has done for it on the real machine.
#pragma once

#include "agent/config/fleet_config.h"
#include "agent/emulated/tunnel.h"
#include "agent/net/dialer.h"
#include "agent/net/stream.h"
#include "agent/templates/recipes.h"

namespace mayfly::agent::emulated {

/// In the state folder. An agent on KVM has other records, and would sweep these templates away.
inline constexpr const char* kKeptFolder = "emulated-host.templates";

/// Outside: answers one request. Only the host of a fleet is given this user's credentials for S3.
Task<> serve_host_call(Stream stream, Path state_folder, const Dialer& dialer, Tunnel& tunnel,
                       bool is_in_fleet);

/// Inside: as build() and keep_file(). The folders are shared, so the files are then there.
Task<Path> request_build(Stream stream, Recipe recipe, Progress progress);
Task<> request_keep(Stream stream, Path cached, Path kept);

/// Inside: as compute_checksum(), which is left to do the files that are not shared.
Task<std::uint64_t> request_checksum(Tunnel& tunnel, Path file, std::uint64_t size);

/// Inside: has the fleet's credentials renewed from the real machine, which has the files.
std::optional<FleetConfig> renewing_through(Tunnel& tunnel, std::optional<FleetConfig> fleet);

/// Until it is cancelled. The listeners, whose idle time a busy guest restarts, are outside.
Task<> pass_activity_on(Tunnel& tunnel);

}  // namespace mayfly::agent::emulated
