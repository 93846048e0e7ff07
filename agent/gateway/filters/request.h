// What a guest's HTTP request must be like to go on. Whatever two parsers might read differently is
// refused, and the rest is written out afresh.
#pragma once

#include <string>
#include <vector>

#include "agent/gateway/filters/message.h"
#include "agent/gateway/filters/refusal.h"

namespace mayfly::agent::traffic {

/// Also takes out an upgrade to anything but WebSocket, since hosts could be named inside that.
void vet_request(Head& head, const CheckHost& check);

std::string head_text(const Head& head);

/// What ends a chunked body. Refuses a trailer that only the head may have.
std::string last_chunk_text(const std::vector<Field>& trailers);

}  // namespace mayfly::agent::traffic
