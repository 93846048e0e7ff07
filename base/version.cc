#include "base/version.h"

namespace mayfly::base {

std::string_view version() { return MAYFLY_VERSION; }

}  // namespace mayfly::base
