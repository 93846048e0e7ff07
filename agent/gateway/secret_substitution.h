// Replaces placeholders with secrets, inside TLS that the gateway has terminated.
#pragma once

#include "agent/gateway/filters/filter.h"
#include "agent/gateway/masking/patterns.h"
#include "agent/gateway/secrets.h"

namespace mayfly::agent::gateway {

/// The limit on a request's header values together, once the secrets are in them.
inline constexpr std::size_t kMaxSubstitutedBytes = 2 * kMaxHeadBytes;

/// Replaces placeholders in header values and inside Basic authentication, and nowhere else.
/// Refuses a request that names no host or asks to be echoed. Adds each changed login to `echoes`.
void put_secrets(Head& head, const Secrets& secrets, Patterns* echoes = nullptr);

}  // namespace mayfly::agent::gateway
