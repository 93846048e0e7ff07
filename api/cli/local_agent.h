// How a command finds its agent, and starts or stops the one on this machine.
#pragma once

#include <cstdint>
#include <optional>

#include "agent/config/config.h"
#include "api/cli/client.h"

namespace mayfly::api::cli {

/// The frames in which an agent that starts in the background reports to the command that started
/// it, on descriptor kReportDescriptor.
enum class Report : std::uint8_t { kStatus, kMessage, kFailure, kFolderTaken, kReady };

inline constexpr int kReportDescriptor = 3;
inline constexpr const char* kBackgroundFlag = "--background";

/// Connects to MAYFLY_API, or else to the local agent, which is started if none is running.
Client connect_to_agent();

/// The same, but it starts none. Nothing if the local agent is not ready.
std::optional<Client> connect_if_running();

}  // namespace mayfly::api::cli
