// The release that a program belongs to.
#pragma once

#include <string_view>

namespace mayfly::base {

std::string_view version();

}  // namespace mayfly::base
