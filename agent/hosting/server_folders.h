// Where a hosted server may write in its sandbox.
#pragma once

#include <string>
#include <vector>

#include "agent/hosting/spec.h"
#include "protocol/guest.h"

namespace mayfly::agent::hosting {

/// What a program on a desktop counts on, and what the spec adds. In order, and each once.
/// `image` is null for a built-in template.
std::vector<std::string> writable_folders(const Spec& spec, const protocol::guest::Profile* image);

}  // namespace mayfly::agent::hosting
