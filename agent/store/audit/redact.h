// What an audit record may say of text that can hold secrets.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/json.h"

namespace mayfly::agent {

/// What a record may say of a command or of code: its size, its digest and its start, without the
/// credentials in `env` or anything that looks like one of our keys.
base::Json describe_code(std::string_view code, const std::map<std::string, std::string>& env);

/// The whole text, without anything that looks like one of our keys.
std::string without_keys(std::string_view text);

}  // namespace mayfly::agent
