// The key that opens the API.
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

/// The first of those that exists, or else a new key, which is saved.
std::string admin_key(const Path& state_folder);

/// Takes a time that says nothing about how much of the key was right.
bool is_same_key(std::string_view given, std::string_view right);

}  // namespace mayfly::agent
