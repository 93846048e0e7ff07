// Lets the agent in the emulated host have its kernel and images built on the real machine.
#pragma once

#include "agent/async/stream.h"
#include "agent/templates/recipes.h"

namespace mayfly::agent::emulated {

/// Outside: answers one request.
Task<> serve_build(base::Fd socket);

/// Inside: as build(). The cache is shared, so the output is then there to be read.
Task<Path> request_build(Stream stream, Recipe recipe, Progress progress);

}  // namespace mayfly::agent::emulated
