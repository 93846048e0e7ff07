// Finds or makes the operator's API key.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "agent/store/folders.h"

namespace mayfly::agent {

/// MAYFLY_API_KEY, if it is set. Throws for one that could not travel in a header.
std::optional<std::string> key_from_environment();

/// The key that an agent made and saved in this state folder.
std::optional<std::string> saved_key(const Path& state_folder);

/// The key from the environment, or else the saved one, or else a new one, which is then saved.
std::string admin_key(const Path& state_folder);

/// Compares in constant time, so that timing does not show how much of the key was right.
bool is_same_key(std::string_view given, std::string_view right);

}  // namespace mayfly::agent
