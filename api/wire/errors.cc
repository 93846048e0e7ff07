#include "api/wire/errors.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text.h"

namespace mayfly::api {

base::Error as_error(const std::exception& exception) {
  const auto* error = dynamic_cast<const base::Error*>(&exception);
  return error ? *error : base::Error(base::ErrorKind::kSystem, exception.what());
}

int status_of(base::ErrorKind kind) {
  using enum base::ErrorKind;
  switch (kind) {
    case kInvalid:
    case kIsAFolder:
    case kNotAFolder:
      return 400;
    case kUnauthorized:
      return 401;
    case kForbidden:
    case kFileDenied:
      return 403;
    case kNotFound:
    case kFileNotFound:
      return 404;
    // Code that crashes its guest would do so again, and clients retry on a 503.
    case kGuestFailed:
    case kConflict:
      return 409;
    case kTooLarge:
      return 413;
    case kOverLimit:
      return 429;
    case kBusy:
    case kCorrupt:
    case kSystem:
      break;
  }
  return 503;
}

std::string error_json(const base::Error& error) {
  return base::to_json_text({{"error", error.what()}, {"code", base::name_of(error.kind())}});
}

base::Error error_from_json(std::string_view json) {
  const auto body = base::Value::parse_json(json, "the agent's error");
  return {base::error_kind_named(body["code"].string()),
          base::printable(body["error"].string(), 8000)};
}

}  // namespace mayfly::api
