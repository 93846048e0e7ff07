// The front doors read and write HTTP as the agent's own client does.
#pragma once

#include "agent/net/http_parser.h"

namespace mayfly::api {

using agent::chunk_of;
using agent::Head;
using agent::kLastChunk;
using agent::Parser;

}  // namespace mayfly::api
