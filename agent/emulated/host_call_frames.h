// How a chore is asked for and answered. Each has a stream of the tunnel to itself.
#pragma once

#include <string>

#include "agent/net/stream.h"
#include "agent/templates/recipes.h"
#include "base/error.h"

namespace mayfly::agent::emulated {

/// A request is followed by any number of kProgress, and then kDone or kFailed.
enum class HostCall : std::uint8_t {
  kBuild,
  kKeep,
  kChecksum,
  kLookUp,
  kConnect,
  kListen,
  kCredentials,
  /// Has no answer.
  kNoteActivity,
  kProgress,
  kDone,
  kFailed,
};

Task<> send_frame(Stream& stream, HostCall type, std::string text);
Task<> send_failure(Stream& stream, base::Error error);

/// Returns the text of kDone, or throws the failure.
Task<std::string> ask(Stream& stream, HostCall type, std::string request, Progress progress);

}  // namespace mayfly::agent::emulated
