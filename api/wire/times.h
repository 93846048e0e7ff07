// Times as clients write them.
#pragma once

#include <string_view>

#include "base/time.h"

namespace mayfly::api {

/// RFC 3339, in which all after the date, the seconds and the zone may each be left out. A time
/// with no zone is in UTC. Throws kInvalid, naming `what`.
base::WallTime read_time(std::string_view text, std::string_view what);

}  // namespace mayfly::api
