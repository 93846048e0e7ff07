// Puts secrets in place of their placeholders, in a request that is inside TLS of our own.
#pragma once

#include <cstddef>

#include "agent/gateway/filters/message.h"
#include "agent/gateway/filters/patterns.h"
#include "agent/gateway/secrets.h"

namespace mayfly::agent::traffic {

/// Of a request's header values together, once the secrets are in them.
inline constexpr std::size_t kMaxSubstitutedBytes = 2 * MessageParser::kMaxHeadBytes;

/// In header values only, and inside Basic authentication. The request's hosts must have been
/// checked. Refuses one that names none, or that asks to be echoed. Each login that it changes
/// is added to `echoes`.
void put_secrets(Head& head, const gateway::Secrets& secrets, Patterns* echoes = nullptr);

}  // namespace mayfly::agent::traffic
