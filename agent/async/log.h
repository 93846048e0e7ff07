// The agent's log, on stderr. This header spares its users the compile time of spdlog's.
#pragma once

#include <string_view>

namespace mayfly::agent {

void log_info(std::string_view message);
void log_warning(std::string_view message);

}  // namespace mayfly::agent
