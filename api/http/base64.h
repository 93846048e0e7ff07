// Base64, as JSON carries bytes.
#pragma once

#include "agent/base64.h"

namespace mayfly::api::http {

using agent::from_base64;
using agent::to_base64;

}  // namespace mayfly::api::http
