// Takes a parked server through a handshake and a list of its tools, so that the pages which that
// touches can be mapped ahead for its forks. No tool is called, and nothing of a client's is sent.
#pragma once

#include "agent/hosting/spec.h"
#include "agent/sandbox/snapshots.h"

namespace mayfly::agent::hosting {

/// For a snapshot in which the spec's server is parked.
Snapshots::Script rehearsal_of(const Spec& spec);

}  // namespace mayfly::agent::hosting
