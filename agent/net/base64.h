// Base64, in the standard alphabet.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace mayfly::agent {

std::string to_base64(std::string_view bytes);

/// Line breaks, spaces and missing padding are fine. Nothing for any other fault.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace mayfly::agent
