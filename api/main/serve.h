// mayfly serve, which is declared here because it needs the server and the other front doors.
#pragma once

#include "api/cli/flags/command.h"

namespace mayfly::api::cli {

void add_serve(Command& mayfly);

}  // namespace mayfly::api::cli
