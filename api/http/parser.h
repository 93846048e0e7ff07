// The front doors read and write HTTP as the agent's own client does.
#pragma once

#include "agent/http/chunks.h"
#include "agent/http/parser.h"

namespace mayfly::api::http {

using agent::chunk_of;
using agent::Head;
using agent::kLastChunk;
using agent::Parser;

}  // namespace mayfly::api::http
