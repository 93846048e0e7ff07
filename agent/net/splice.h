// Joins two streams. Neither is read again before the other has taken what it gave.
#pragma once

#include "agent/net/stream.h"

namespace mayfly::agent {

/// One direction, until `from` ends, which `to` is then told, or until `to` no longer reads.
Task<> copy_stream(Stream& from, Stream& to);

/// Both directions, until both have ended.
Task<> splice(Stream& one, Stream& other);

}  // namespace mayfly::agent
