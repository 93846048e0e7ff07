// How an Error looks in HTTP, in both directions.
#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "base/error.h"

namespace mayfly::api {

/// Anything that is not already an Error is the host's failure.
base::Error as_error(const std::exception& exception);

int status_of(base::ErrorKind kind);

/// {"error": "...", "code": "..."}
std::string error_json(const base::Error& error);
base::Error error_from_json(std::string_view json);

}  // namespace mayfly::api
